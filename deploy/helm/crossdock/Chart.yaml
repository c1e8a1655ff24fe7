apiVersion: v2
name: crossdock
description: A fast, crash-safe message broker for AMQP, MQTT, STOMP, gRPC and RocketMQ's clients
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.21.0-0"
