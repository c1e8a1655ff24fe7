{{- if .Values.serviceMonitor.enabled }}
{{- if not .Values.ports.http }}{{ fail "serviceMonitor needs ports.http" }}{{ end }}
{{- $secret := .Values.serviceMonitor.secret | default (include "crossdock.secret" .) }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "crossdock.name" . }}
  labels:
    {{- include "crossdock.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "crossdock.selector" . | nindent 6 }}
      app.kubernetes.io/component: clients
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      basicAuth:
        username: {name: {{ $secret }}, key: user}
        password: {name: {{ $secret }}, key: password}
{{- end }}
