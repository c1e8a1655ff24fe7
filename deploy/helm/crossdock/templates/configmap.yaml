apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "crossdock.name" . }}
  labels: {{- include "crossdock.labels" . | nindent 4 }}
data:
  crossdock.toml: {{ .Values.config | quote }}
