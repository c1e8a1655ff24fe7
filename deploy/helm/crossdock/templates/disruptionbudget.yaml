{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "crossdock.name" . }}
  labels: {{- include "crossdock.labels" . | nindent 4 }}
spec:
  # A queue may have only three replicas, however large the cluster is.
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "crossdock.selector" . | nindent 6 }}
{{- end }}
