#!/usr/bin/env bash
# Times importing and listing COUNT durable queues, each with one binding, on crossdock or RabbitMQ.
#
#   bench/definitions.sh http://guest:guest@127.0.0.1:15672 COUNT
#
# It works in a vhost named bench-COUNT, which must not exist, and leaves it there.
set -euo pipefail
(($# == 2)) || { sed -n '2,6s/^# \?//p' "$0" >&2; exit 2; }
api=$1/api count=$2 vhost=bench-$2
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

awk -v count="$count" 'BEGIN {
  printf "{\"exchanges\":[{\"name\":\"events\",\"type\":\"topic\",\"durable\":true}],\"queues\":["
  for (n = 0; n < count; n++) printf "%s{\"name\":\"queue-%d\",\"durable\":true,\"arguments\":{}}", n ? "," : "", n
  printf "],\"bindings\":["
  for (n = 0; n < count; n++) {
    printf "%s{\"source\":\"events\",\"destination\":\"queue-%d\",\"destination_type\":\"queue\",", n ? "," : "", n
    printf "\"routing_key\":\"region.%d.#\",\"arguments\":{}}", n
  }
  print "]}"
}' >"$scratch/definitions.json"

request() {
  curl -sS --fail-with-body --noproxy '*' -H 'content-type: application/json' -o "$scratch/answer" "$@"
}

# Prints the median seconds of three runs, and how many of the queues the answer names.
listing() {
  local seconds
  seconds=$(for _ in 1 2 3; do request -w '%{time_total}\n' "$api/$2"; done | sort -n | sed -n 2p)
  printf '%-14s %10.3f s  %d queues\n' "$1" "$seconds" "$(grep -o '"queue-[0-9]*"' "$scratch/answer" | sort -u | wc -l)"
}

request -X PUT "$api/vhosts/$vhost"
printf '%-14s %10.3f s\n' import "$(request -w '%{time_total}' --data-binary "@$scratch/definitions.json" "$api/definitions/$vhost")"
listing 'list queues' "queues/$vhost"
listing 'list bindings' "bindings/$vhost"
listing export "definitions/$vhost"
