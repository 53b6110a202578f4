{{- if .Values.broker.create }}
{{- $spec := omit .Values.broker "create" }}
{{- if and .Values.redis.enabled $spec.redis }}
{{- fail "broker.redis names an outside Redis: also set redis.enabled to false" }}
{{- else if .Values.redis.enabled }}
{{- $url := printf "redis://durable-redis.%s.svc:6379" .Release.Namespace }}
{{- $_ := set $spec "redis" (dict "url" $url "credentialsSecretRef" (dict "name" "durable-redis-admin")) }}
{{- else if not (or $spec.redis.url $spec.redis.sentinel) }}
{{- fail "with redis.enabled false, set broker.redis.url or broker.redis.sentinel" }}
{{- end }}
apiVersion: durablepools.dev/v1alpha1
kind: DurableBroker
metadata:
  name: default
  labels:
    {{- include "durable-pools.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
    {{- if not (.Capabilities.APIVersions.Has "durablepools.dev/v1alpha1/DurableBroker") }}
    # Helm cannot make a resource in the same step as its CRD. So the first install makes it in a
    # hook, marked as the release's own, and the next upgrade takes it over.
    helm.sh/hook: post-install,post-upgrade
    meta.helm.sh/release-name: {{ .Release.Name }}
    meta.helm.sh/release-namespace: {{ .Release.Namespace }}
    {{- end }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
