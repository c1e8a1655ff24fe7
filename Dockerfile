# The last stage is crossdock's own image. `--target rabbitmq`, `mosquitto` or `rocketmq` builds one that also has the
# default command and ports of that broker's image. See docs/containers.md.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package crossdock

FROM debian:bookworm-slim AS base
# Health checks use curl, nc, wget and mosquitto_sub. Of the mosquitto package, only mosquitto_passwd is taken.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl mosquitto-clients netcat-openbsd socat wget \
    && cd /tmp && apt-get download mosquitto \
    && dpkg-deb --fsys-tarfile mosquitto_*.deb | tar -x -C / ./usr/bin/mosquitto_passwd \
    && rm -r /var/lib/apt/lists/* mosquitto_*.deb
# The entry point starts as root, takes over the data folder, and runs the broker as one of these.
RUN for user in crossdock:10001 rabbitmq:999 mosquitto:1883 rocketmq:3000; do \
        groupadd --non-unique --gid "${user#*:}" "${user%:*}" \
        && useradd --non-unique --uid "${user#*:}" --gid "${user#*:}" "${user%:*}" || exit; \
    done
COPY --from=build /source/target/release/crossdock /usr/local/bin/
COPY deploy/image /tmp/image
RUN /tmp/image/install.sh && rm -r /tmp/image
VOLUME /var/lib/crossdock
ENTRYPOINT ["docker-entrypoint.sh"]

FROM base AS rabbitmq
# As in RabbitMQ's image, guest may log in from other containers.
ENV CROSSDOCK_REMOTE_GUEST=true
RUN install -d -m 1777 /var/lib/rabbitmq
EXPOSE 5671 5672 15671 15672 15691 15692
CMD ["rabbitmq-server"]

FROM base AS mosquitto
RUN install -d -m 1777 /mosquitto/data
EXPOSE 1883
CMD ["mosquitto", "-c", "/mosquitto/config/mosquitto.conf"]

FROM base AS rocketmq
RUN install -d -m 1777 /home/rocketmq/store
WORKDIR /home/rocketmq/bin
EXPOSE 9876 10909 10911
CMD ["mqbroker"]

FROM base
# AMQP, streams, MQTT, STOMP, gRPC, RocketMQ, HTTP
EXPOSE 5672 5552 1883 61613 8081 9876 15672
CMD ["serve"]
