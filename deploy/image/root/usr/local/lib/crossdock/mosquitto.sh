# The command and paths of the eclipse-mosquitto image. entrypoint.sh reads this file.
# shellcheck shell=sh disable=SC2154

is_for_mosquitto() {
  [ -f "$root/mosquitto/config/mosquitto.conf" ] || is_mounted "$root/mosquitto" below
}

mosquitto() {
  conf=$root/mosquitto/config/mosquitto.conf
  for _ in "$@"; do
    [ $# -gt 0 ] || break
    case $1 in
    -c | --config-file) conf=${2:?needs a file} && shift 2 ;;
    -v | --verbose) export CROSSDOCK_LOG__LEVEL="${CROSSDOCK_LOG__LEVEL:-debug}" && shift ;;
    -p | --port | -d | --daemon) die "$1 is not supported: name the listeners in mosquitto.conf" ;;
    *) break ;;
    esac
  done
  # The file that the eclipse-mosquitto image comes with has only comments.
  if [ "$conf" = "$root/mosquitto/config/mosquitto.conf" ] && ! [ -e "$conf" ]; then
    conf=/dev/null
  fi
  folder=$(tr -d '\r' <"$conf" | awk '$1 == "persistence_location" { path = $2 } END { print path }')
  if [ -z "$folder" ] || ! is_mounted "$folder"; then
    folder=$root/mosquitto/data
  fi
  # That image gives its user all of /mosquitto, so files there may be closed to everyone else.
  [ "$(id -u)" != 0 ] || chown -R "${PUID:-1883}" "$root/mosquitto" 2>/dev/null || true
  start "${PUID:-1883}" "${folder%/}" --mosquitto-config "$conf" "$@"
}
