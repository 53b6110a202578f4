{{/* One operator serves a cluster, so names do not include the Helm release's name. */}}

{{- define "durable-pools.selector" -}}
app.kubernetes.io/name: {{ . }}
{{- end }}

{{- define "durable-pools.labels" -}}
app.kubernetes.io/part-of: durable-pools
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes (list $ name). Add "keep" for an object that must survive an uninstall. */}}
{{- define "durable-pools.metadata" -}}
{{- $root := first . -}}
name: {{ index . 1 }}
namespace: {{ $root.Release.Namespace }}
labels:
  {{- include "durable-pools.labels" $root | nindent 2 }}
{{- if has "keep" (slice . 2) }}
annotations:
  helm.sh/resource-policy: keep
{{- end }}
{{- end }}

{{- define "durable-pools.operatorImage" -}}
image: "{{ .Values.operator.image.repository }}:{{ .Values.operator.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.operator.image.pullPolicy }}
{{- end }}

{{- define "durable-pools.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
