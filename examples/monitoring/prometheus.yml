global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

# A broker on another machine wants a login: add `basic_auth` for a user with the tag `monitoring` to each job.
scrape_configs:
  - job_name: crossdock
    static_configs:
      - targets: ["127.0.0.1:15672"]

  # Only for RabbitMQ's dashboards and alerts.
  - job_name: rabbitmq
    metrics_path: /metrics/rabbitmq
    static_configs:
      - targets: ["127.0.0.1:15672"]
