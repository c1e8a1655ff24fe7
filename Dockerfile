FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package crossdock

FROM debian:bookworm-slim
RUN useradd --system --uid 10001 crossdock && install -d -o crossdock /var/lib/crossdock
COPY --from=build /source/target/release/crossdock /usr/local/bin/
USER crossdock
ENV CROSSDOCK_STORAGE__DATA_DIR=/var/lib/crossdock
VOLUME /var/lib/crossdock
# AMQP, streams, MQTT, STOMP, gRPC, RocketMQ, HTTP
EXPOSE 5672 5552 1883 61613 8081 9876 15672
ENTRYPOINT ["crossdock"]
CMD ["serve"]
