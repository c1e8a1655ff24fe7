# The variables and paths of the rabbitmq image. entrypoint.sh reads this file.
# shellcheck shell=sh disable=SC2154

rabbitmq_etc=$root/etc/rabbitmq
rabbitmq_plugins=${RABBITMQ_ENABLED_PLUGINS_FILE:-$rabbitmq_etc/enabled_plugins}
shipped_plugins='[rabbitmq_management,rabbitmq_prometheus].'

is_for_rabbitmq() {
  # Kubernetes sets RABBITMQ_PORT and the like in every pod near a service of that name.
  env | grep -Eq '^RABBITMQ_(DEFAULT_|CONFIG_|ENABLED_|ERLANG_|MNESIA_|NODE|SERVER_|SSL_)' ||
    is_mounted "$root/var/lib/rabbitmq" below ||
    [ "$(find "$rabbitmq_etc/" ! -type d ! -name enabled_plugins 2>/dev/null)" ] ||
    [ "$(cat "$rabbitmq_plugins" 2>/dev/null || echo "$shipped_plugins")" != "$shipped_plugins" ]
}

has_plugin() {
  { sed 's/%.*//' "$rabbitmq_plugins" 2>/dev/null || echo "$shipped_plugins"; } | grep -qw "rabbitmq_$1"
}

# Prints the path of each of the user's files, in the order in which RabbitMQ reads them.
rabbitmq_files() {
  main=${RABBITMQ_CONFIG_FILE:-$rabbitmq_etc/rabbitmq.conf}
  [ -f "$main" ] || main=${main%.conf}.conf
  if [ -f "$main" ]; then
    echo "$main"
  elif [ -f "${main%.conf}.config" ]; then
    die "${main%.conf}.config has Erlang terms, which are not read: write it as rabbitmq.conf"
  elif [ "${RABBITMQ_CONFIG_FILE:-}" ]; then
    die "RABBITMQ_CONFIG_FILE names no file"
  fi
  more=${RABBITMQ_CONFIG_FILES:-$rabbitmq_etc/conf.d}
  ! [ -d "$more" ] || more="$more/*.conf"
  for file in $more; do
    ! [ -f "$file" ] || echo "$file"
  done
}

# open_plugin PLUGIN KEYS SETTING: an enabled plugin opens its usual port, unless the user's files have such keys.
open_plugin() {
  if has_plugin "$1" && ! echo "$files" | xargs -r -d '\n' cat 2>/dev/null | grep -Eq "^[^#a-z]*$2"; then
    echo "$3"
  fi
}

# Prints what the image and its variables imply. The user's files come after it, and override it.
rabbitmq_defaults() {
  # Whoever has chosen the login, or the image that stands in for RabbitMQ's, means it to work from other containers.
  if [ "${RABBITMQ_DEFAULT_USER:-}${RABBITMQ_DEFAULT_PASS:-}" ] || [ "${CROSSDOCK_REMOTE_GUEST:-}" = true ]; then
    echo 'loopback_users.guest = false'
  fi
  if [ "${RABBITMQ_NODE_IP_ADDRESS:-}${RABBITMQ_NODE_PORT:-}" ]; then
    echo "listeners.tcp.default = ${RABBITMQ_NODE_IP_ADDRESS:+$RABBITMQ_NODE_IP_ADDRESS:}${RABBITMQ_NODE_PORT:-5672}"
  fi
  has_plugin management || has_plugin '[a-z]*_management' || echo 'management.tcp.listener = none'
  open_plugin prometheus 'prometheus\.(tcp|ssl)\.' 'prometheus.tcp.port = 15692'
  open_plugin '\(web_\)\?mqtt' 'mqtt\.listeners\.tcp' 'mqtt.listeners.tcp.default = 1883'
  open_plugin '\(web_\)\?stomp' 'stomp\.listeners\.tcp' 'stomp.listeners.tcp.default = 61613'
  open_plugin 'stream\(_management\)\?' 'stream\.listeners\.tcp' 'stream.listeners.tcp.default = 5552'
  open_plugin web_mqtt 'web_mqtt\.tcp\.' 'web_mqtt.tcp.port = 15675'
  open_plugin web_stomp 'web_stomp\.(tcp\.|port)' 'web_stomp.tcp.port = 15674'
  echo "${RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS:-}" | sed -n 's/.*load_definitions *"\([^"]*\)".*/load_definitions = \1/p'
}

# As in the rabbitmq image, what would be passed over and weaken access stops the start.
check_rabbitmq_variables() {
  old=$(env | grep -Eo '^RABBITMQ_(MANAGEMENT_)?SSL_[A-Z_]*' | head -n 1)
  [ -z "$old" ] || die "$old is not read, as in the rabbitmq image since 3.9: put it into rabbitmq.conf"
  case ${RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS:-} in
  *auth_* | *ssl* | *listener* | *loopback_users* | *allow_anonymous* | *default_user* | *default_pass*)
    die "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS is not read, and is about access: put that into rabbitmq.conf"
    ;;
  ?*) say "of RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS, only load_definitions is read" ;;
  esac
}

rabbitmq() {
  check_rabbitmq_variables
  if [ "${RABBITMQ_DEFAULT_USER_FILE:-}" ]; then
    RABBITMQ_DEFAULT_USER=$(tr -d '\r\n' <"$RABBITMQ_DEFAULT_USER_FILE")
    export RABBITMQ_DEFAULT_USER
  fi
  if [ "${RABBITMQ_DEFAULT_PASS_FILE:-}" ]; then
    RABBITMQ_DEFAULT_PASS=$(tr -d '\r\n' <"$RABBITMQ_DEFAULT_PASS_FILE")
    export RABBITMQ_DEFAULT_PASS
  fi
  files=$(rabbitmq_files)
  folder=$(scratch)
  chmod a+rx "$folder" 2>/dev/null || true
  rm -f "$folder/rabbitmq.conf"
  { rabbitmq_defaults && echo "$files" | sed -n 's/^./include &/p'; } >"$folder/rabbitmq.conf"
  chmod a+r "$folder/rabbitmq.conf"
  ln -sfn "${RABBITMQ_ADVANCED_CONFIG_FILE:-$rabbitmq_etc/advanced.config}" "$folder/advanced.config"
  [ "${1:-}" != -detached ] || die "-detached is not supported: start it with & instead"
  # Volumes are mounted on /var/lib/rabbitmq, or on this folder in it.
  start 999 "${RABBITMQ_MNESIA_BASE:-$root/var/lib/rabbitmq/mnesia}" --rabbitmq-config "$folder/rabbitmq.conf" "$@"
}
