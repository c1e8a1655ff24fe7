{{- if not .Values.auth.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "crossdock.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "crossdock.name" . }}
  labels: {{- include "crossdock.labels" . | nindent 4 }}
  annotations:
    # The volumes outlive the release, and only these open them.
    helm.sh/resource-policy: keep
data:
  user: {{ .Values.auth.user | toString | b64enc | quote }}
  password: {{ .Values.auth.password | toString | b64enc | default (get $kept "password") | default (randAlphaNum 24 | b64enc) | quote }}
  cluster-secret: {{ .Values.auth.clusterSecret | toString | b64enc | default (get $kept "cluster-secret") | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
