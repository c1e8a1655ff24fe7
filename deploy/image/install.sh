#!/bin/sh
# Lays out the image's files under a folder, which must have usr/local/bin/crossdock already.
#
#   install.sh [FOLDER]
set -eu
root=${1:-}
cp -R "$(dirname "$0")/root/." "$root/"
cd "$root/"
mkdir -p etc/rabbitmq/conf.d home/rocketmq/bin mosquitto/config run/crossdock usr/sbin var/lib/crossdock
# The container may run as any user.
chmod 1777 run/crossdock var/lib/crossdock
chmod a+w etc/rabbitmq/enabled_plugins

for name in rabbitmqctl rabbitmq-diagnostics rabbitmq-plugins rabbitmq-queues rabbitmq-upgrade; do
  ln -s crossdock "usr/local/bin/$name"
done
for path in docker-entrypoint.sh usr/local/bin/docker-entrypoint.sh usr/local/bin/rabbitmq-server usr/sbin/mosquitto \
  usr/local/bin/mqbroker usr/local/bin/mqnamesrv home/rocketmq/bin/mqbroker home/rocketmq/bin/mqnamesrv \
  home/rocketmq/bin/mqproxy; do
  ln -s "$root/usr/local/lib/crossdock/entrypoint.sh" "$path"
done
