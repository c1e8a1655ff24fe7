apiVersion: v1
kind: Service
metadata:
  name: {{ include "crossdock.name" . }}
  labels:
    {{- include "crossdock.labels" . | nindent 4 }}
    app.kubernetes.io/component: clients
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "crossdock.selector" . | nindent 4 }}
  ports:
    {{- range $name, $port := merge (dict) .Values.ports .Values.extraPorts }}
    {{- if $port }}
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}}
    {{- end }}
    {{- end }}
---
# Gives each pod a name. A node is ready only after it has reached the others, so the names must exist before that.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "crossdock.name" . }}-nodes
  labels: {{- include "crossdock.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "crossdock.selector" . | nindent 4 }}
  ports:
    - {name: cluster, port: 25672}
