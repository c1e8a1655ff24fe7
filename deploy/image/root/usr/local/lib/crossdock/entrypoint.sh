#!/bin/sh
# The image's entry point. It takes crossdock's own commands, and those of the rabbitmq, eclipse-mosquitto and
# apache/rocketmq images, also through links of their names. CROSSDOCK_ROOT goes before every fixed path, for tests.
set -eu

root=${CROSSDOCK_ROOT:-}
lib=$root/usr/local/lib/crossdock
run=$root/run/crossdock

say() { echo "crossdock: $*" >&2; }
die() { say "$@" && exit 1; }

# Whether a volume holds this path, or with `below` something under it.
is_mounted() {
  awk -v path="${1#"$root"}/" -v below="${2:-}" '
    $5 != "/" && (index(path, $5 "/") == 1 || (below && index($5, path) == 1)) { found = 1 }
    END { exit !found }' "$root/proc/self/mountinfo"
}

# Prints a folder for generated files. The root file system may be read-only.
scratch() {
  if [ -w "$run" ]; then echo "$run"; else mktemp -d; fi
}

# start UID FOLDER FLAG...: runs the broker as the user that the other image has, so that it can read the same files.
# Its data goes below that image's FOLDER if a volume is there, and otherwise into this image's own volume.
start() {
  uid=$1 data=$root/var/lib/crossdock
  if [ "$2" ] && is_mounted "$2" && ! [ -e "$data/FORMAT" ]; then
    data=$2/crossdock
    if ! [ -e "$data" ] && [ "$(ls -A "$2" 2>/dev/null)" ]; then
      say "what another broker has stored in $2 is not read: \`crossdock migrate\` moves it while that broker runs"
    fi
  fi
  shift 2
  data=${CROSSDOCK_STORAGE__DATA_DIR:-$data}
  export CROSSDOCK_STORAGE__DATA_DIR="$data"
  mkdir -p "$data"
  # `docker exec` does not see this script's variables, so rabbitmqctl finds the folder by this link.
  ln -sfn "$data" "$run/data" 2>/dev/null || true
  toml=$root/etc/crossdock/crossdock.toml
  case " $* " in
  *" --config"*) ;;
  *) ! [ -f "$toml" ] || set -- --config "$toml" "$@" ;;
  esac
  [ "$(id -u)" = 0 ] || exec crossdock serve "$@"
  find "$data" ! -user "$uid" -exec chown -h "$uid:$uid" {} + || die "cannot give $data to user $uid"
  exec setpriv --reuid "$uid" --regid "$uid" --clear-groups crossdock serve "$@"
}

# shellcheck source-path=SCRIPTDIR
{
  . "$lib/rabbitmq.sh"
  . "$lib/mosquitto.sh"
  . "$lib/rocketmq.sh"
}

# A container that names no other broker's command may still have been set up for one.
serve() {
  case " $* " in
  *-config\ * | *-config=*) ;;
  *)
    if is_for_rabbitmq; then rabbitmq "$@"; fi
    if is_for_mosquitto; then mosquitto "$@"; fi
    ;;
  esac
  start 10001 '' "$@"
}

case ${0##*/} in
rabbitmq-server | mosquitto | mqbroker | mqnamesrv | mqproxy) set -- "$0" "$@" ;;
esac
# RocketMQ's scripts are usually started as `sh mqbroker`.
case "${1:-}:${2:-}" in
sh:*mqbroker | sh:*mqnamesrv | sh:*mqproxy | bash:*mqbroker | bash:*mqnamesrv | bash:*mqproxy) shift ;;
esac
[ $# -gt 0 ] || set -- serve
[ "$1 ${2:-}" != "crossdock serve" ] || shift

case ${1##*/} in
serve) shift && serve "$@" ;;
rabbitmq-server) shift && rabbitmq "$@" ;;
mosquitto) shift && mosquitto "$@" ;;
mqbroker) shift && rocketmq_broker "$@" ;;
mqnamesrv) rocketmq_name_server ;;
mqproxy) die "the broker is its own proxy: give mqbroker --enable-proxy, and point gRPC clients at its port 8081" ;;
esac
case $1 in
-*) exec crossdock "$@" ;;
*) crossdock help "$1" >/dev/null 2>&1 || exec "$@" ;;
esac
export CROSSDOCK_STORAGE__DATA_DIR="${CROSSDOCK_STORAGE__DATA_DIR:-$root/var/lib/crossdock}"
exec crossdock "$@"
