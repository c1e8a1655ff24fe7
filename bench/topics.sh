#!/usr/bin/env bash
# Measures topics through RocketMQ's protocol, with a fresh broker on core 0 and the load on core 1.
#
#   cargo build --release --workspace --bins --examples
#   bench/topics.sh rate|look-up [MESSAGES]
#
# PROGRAMS names another folder than target/release, and PORT another first port than 28081. look-up needs 3 GB there.
set -euo pipefail
(($# >= 1)) || { sed -n '2,7s/^# \?//p' "$0" >&2; exit 2; }
programs=${PROGRAMS:-target/release} port=${PORT:-28081}
grpc=127.0.0.1:$port http=127.0.0.1:$((port + 1))
# Beside the programs, since the usual place for temporary files may be in memory.
data=$(mktemp -d -p "$programs")

CROSSDOCK_LOG__LEVEL=warn taskset -c 0 "$programs/crossdock" serve --data-dir "$data" --grpc "$grpc" --http "$http" \
  --amqp 127.0.0.1:0 --mqtt 127.0.0.1:0 --stomp 127.0.0.1:0 &
broker=$!
trap 'kill "$broker"; wait "$broker" || true; rm -r "$data"' EXIT
curl -fs --noproxy '*' --retry 20 --retry-connrefused --retry-delay 1 -o /dev/null "http://guest:guest@$http/api/whoami"

taskset -c 1 "$programs/examples/topics_bench" "$grpc" "$http" "$@"
awk '/VmHWM/ { printf "peak memory of the broker: %d MB\n", $2 * 1024 / 1e6 }' "/proc/$broker/status"
