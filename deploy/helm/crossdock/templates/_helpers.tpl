{{/* Short enough for the labels that Kubernetes derives from a StatefulSet's name. */}}
{{- define "crossdock.name" -}}
{{- ternary .Release.Name (printf "%s-crossdock" .Release.Name) (contains "crossdock" .Release.Name) | trunc 46 | trimSuffix "-" -}}
{{- end -}}

{{- define "crossdock.selector" -}}
app.kubernetes.io/name: crossdock
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "crossdock.labels" -}}
{{ include "crossdock.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "crossdock.secret" -}}
{{- .Values.auth.existingSecret | default (include "crossdock.name" .) -}}
{{- end -}}

{{/* Pod N is node N + 1, since ids start at 1. */}}
{{- define "crossdock.peers" -}}
{{- $name := include "crossdock.name" . -}}
{{- range $ordinal := until (int .Values.replicas) -}}
{{- if $ordinal }},{{ end }}{{ add1 $ordinal }}={{ $name }}-{{ $ordinal }}.{{ $name }}-nodes.{{ $.Release.Namespace }}.svc:25672
{{- end -}}
{{- end -}}
