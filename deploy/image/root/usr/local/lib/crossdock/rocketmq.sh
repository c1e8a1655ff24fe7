# The commands and paths of the apache/rocketmq image. entrypoint.sh reads this file.
# shellcheck shell=sh disable=SC2154
#
# crossdock is name server and broker in one. Where the name server is a container of its own, that container only
# passes its port on to the broker, which tells it its address on this port.
announce_port=9875

rocketmq_name_server() {
  folder=$(scratch)
  trap 'kill $relays 2>/dev/null; exit 0' TERM INT
  socat -u "TCP4-LISTEN:$announce_port,reuseaddr,fork" \
    "SYSTEM:echo \$SOCAT_PEERADDR >$folder/broker.new && mv $folder/broker.new $folder/broker" &
  relays=$!
  if ! [ -e "$folder/has-broker" ]; then
    # socat would read the colons in a command as its own, so the command is a file.
    echo "read -r ip <$folder/broker && exec socat - TCP4:\$ip:9876" >"$folder/relay"
    socat TCP4-LISTEN:9876,reuseaddr,fork "EXEC:sh $folder/relay" 2>/dev/null &
    relay=$! relays="$relays $!"
    # Scripts wait for these words.
    echo "The Name Server boot success: port 9876 leads to the broker that announces itself"
    until [ -e "$folder/has-broker" ]; do sleep 0.2; done
    # A broker in this container needs the port.
    kill "$relay"
  fi
  wait
  die "the name server cannot listen on its ports"
}

# announce HOST:PORT;...: keeps telling each name server where the broker is, for as long as that runs.
announce() {
  while kill -0 $$ 2>/dev/null; do
    for server in $(echo "$1" | tr ';' ' '); do
      echo | socat -u - "TCP4:${server%:*}:$announce_port,connect-timeout=2" 2>/dev/null || true
    done
    sleep 1
  done
}

# Prints the value of a key in broker.conf.
broker_setting() {
  tr -d '\r' <"$conf" | sed -n "s/^[[:space:]]*$1[[:space:]=:]\{1,\}\([^[:space:]]*\).*/\1/p" | tail -n 1
}

rocketmq_broker() {
  conf=/dev/null servers='' grpc=''
  while [ $# -gt 0 ]; do
    case $1 in
    -c | --configFile | -bc) conf=${2:?needs a file} && shift ;;
    -n | --namesrvAddr) servers=${2:?needs an address} && shift ;;
    --enable-proxy) grpc=0.0.0.0:8081 ;;
    -*) die "mqbroker's $1 is not supported" ;;
    # RocketMQ ignores such words too, although many guides have them.
    *) say "ignoring '$1': put it into broker.conf" ;;
    esac
    shift
  done
  # Files are mounted under a folder that has the release in its name, and named relative to its bin/.
  for home in "$root"/home/rocketmq/rocketmq-*; do
    ! [ -d "$home/conf" ] || export ROCKETMQ_HOME="${ROCKETMQ_HOME:-$home}"
  done
  case $conf in ../*) [ -e "$conf" ] || conf=${ROCKETMQ_HOME:-..}/${conf#../} ;; esac
  # The apache/rocketmq image comes with this file, which sets nothing that matters here.
  case $conf in */conf/broker.conf) [ -e "$conf" ] || conf=/dev/null ;; esac
  [ -r "$conf" ] || die "cannot read $conf"

  servers=${servers:-$(broker_setting namesrvAddr)}
  servers=${servers:-${NAMESRV_ADDR:-localhost}}
  touch "$run/has-broker" 2>/dev/null || true
  case $servers in
  localhost* | 127.*) sleep 0.5 ;;
  *)
    if broker_setting aclEnable | grep -qi true; then
      # Through it, every client would seem to have its address, which the ACL may trust.
      say "with aclEnable, the name server's container passes nothing on: point clients at port 9876 of this one"
    else
      announce "$servers" &
    fi
    ;;
  esac
  folder=$(broker_setting storePathRootDir)
  start 3000 "${folder:-$root/home/rocketmq/store}" --rocketmq-config "$conf" ${grpc:+--grpc "$grpc"}
}
