#!/usr/bin/env bash
# Runs a cluster of three nodes on this machine, until Ctrl-C. Its data stays in ./crossdock-cluster.
#
# Node 1 has the usual ports, and each further node the next ones. CROSSDOCK names a binary to use.
set -euo pipefail
if [[ -z ${CROSSDOCK:-} ]]; then
  root=$(dirname "$0")/..
  cargo build --release --manifest-path "$root/Cargo.toml" --package crossdock
  CROSSDOCK=${CARGO_TARGET_DIR:-$root/target}/release/crossdock
fi

mkdir -p crossdock-cluster
export CROSSDOCK_CLUSTER__SECRET_FILE=crossdock-cluster/secret
[[ -s $CROSSDOCK_CLUSTER__SECRET_FILE ]] || (umask 077 && head -c 24 /dev/urandom | base64 >"$CROSSDOCK_CLUSTER__SECRET_FILE")

trap 'jobs -pr | xargs -r kill; wait' EXIT
for node in 1 2 3; do
  at() { echo "127.0.0.1:$(($1 + node - 1))"; }
  "$CROSSDOCK" serve --data-dir "crossdock-cluster/$node" --node-id $node --cluster "$(at 25672)" \
    --peers 1=127.0.0.1:25672,2=127.0.0.1:25673,3=127.0.0.1:25674 \
    --amqp "$(at 5672)" --mqtt "$(at 1883)" --stomp "$(at 61613)" --grpc "$(at 8081)" --http "$(at 15672)" \
    --rocketmq "$(at 9876)" --stream "$(at 5552)" 2> >(trap '' INT; exec sed -u "s/^/[$node] /" >&2) &
  echo "Node $node is process $!: amqp://$(at 5672) and http://$(at 15672)"
done
wait
