# Prometheus on http://127.0.0.1:9090 and Grafana on http://127.0.0.1:3000, for a broker on this machine.
# They share the host's network, so they reach the broker as a local client and need no login.
services:
  prometheus:
    image: prom/prometheus
    network_mode: host
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro

  grafana:
    image: grafana/grafana
    network_mode: host
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/crossdock/dashboard.json
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/crossdock.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/crossdock.yml:ro
      - ./dashboard.json:/etc/crossdock/dashboard.json:ro
