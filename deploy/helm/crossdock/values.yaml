# 1 is a single node. More are a cluster, usually of 3 or 5. See docs/containers.md before you lower it.
replicas: 1

image:
  repository: crossdock
  # The chart's appVersion, if it is empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The administrator of a new data folder. A password or a cluster's secret that is not given is made once, and kept.
auth:
  user: admin
  password: ""
  clusterSecret: ""
  # In place of those: a Secret with the keys `user`, `password` and, for a cluster, `cluster-secret`.
  existingSecret: ""

# The listeners, which the Service has too. 0 turns one off. `http` also serves the console and the metrics.
ports:
  amqp: 5672
  stream: 5552
  mqtt: 1883
  stomp: 61613
  grpc: 8081
  rocketmq: 9876
  http: 15672

# More ports for the Service, such as those that `config` opens: {amqps: 5671}
extraPorts: {}

# The text of crossdock.toml.
config: ""

env: []
extraVolumes: []
extraVolumeMounts: []

service:
  type: ClusterIP
  annotations: {}

persistence:
  size: 10Gi
  storageClass: ""

# The broker takes its memory budget from the limit.
resources:
  requests: {cpu: 250m, memory: 512Mi}
  limits: {memory: 1Gi}

# For the Prometheus Operator. It logs in as the administrator, unless `secret` names one with `user` and `password`.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
  secret: ""

podAnnotations: {}
nodeSelector: {}
tolerations: []
# By default, the nodes of a cluster avoid each other's machines.
affinity: {}
