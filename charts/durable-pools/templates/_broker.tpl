{{/* "true" if the bundled Redis is installed, and otherwise empty. */}}
{{- define "durable-pools.hasRedis" -}}
{{- if eq (toString .Values.redis.enabled) "auto" }}
{{- if not .Values.broker.postgres }}true{{ end }}
{{- else if .Values.redis.enabled }}true{{ end }}
{{- end }}

{{/* The spec of the broker named "default", as YAML. */}}
{{- define "durable-pools.brokerSpec" -}}
{{- $spec := omit (deepCopy .Values.broker) "create" }}
{{- $auto := dict "transport" "bullmq" "isolation" "ACL" }}
{{- if $spec.postgres }}
{{- if $spec.redis }}
{{- fail "set broker.redis or broker.postgres, not both. An engine's Redis control plane goes in broker.postgres.controlPlane" }}
{{- else if not (and $spec.postgres.url $spec.postgres.credentialsSecretRef) }}
{{- fail "broker.postgres needs url and credentialsSecretRef.name" }}
{{- end }}
{{- $_ := unset $spec "redis" }}
{{- $auto = dict "transport" "adonis-queue" "isolation" "External" }}
{{- range $spec.namespaces }}
{{- $_ := unset . "engineSecret" }}
{{- $_ := set . "workerCredentialsSecretRef" (.workerCredentialsSecretRef | default (dict "name" "durable-worker")) }}
{{- end }}
{{- else }}
{{- $_ := unset $spec "postgres" }}
{{- $hasRedis := include "durable-pools.hasRedis" . }}
{{- if and $hasRedis $spec.redis }}
{{- fail "broker.redis names an outside Redis: also set redis.enabled to false" }}
{{- else if $hasRedis }}
{{- $url := printf "redis://durable-redis.%s.svc:6379" .Release.Namespace }}
{{- $_ := set $spec "redis" (dict "url" $url "credentialsSecretRef" (dict "name" "durable-redis-admin")) }}
{{- else if not (or $spec.redis.url $spec.redis.sentinel) }}
{{- fail "with redis.enabled false, set broker.redis.url, broker.redis.sentinel or broker.postgres" }}
{{- end }}
{{- end }}
{{- range $field, $value := $auto }}
{{- $given := get $spec $field | default "auto" }}
{{- if eq $given "auto" }}
{{- $_ := set $spec $field $value }}
{{- else if and $spec.postgres (ne $given $value) }}
{{- fail (printf "with broker.postgres, broker.%s must be %s" $field $value) }}
{{- end }}
{{- end }}
{{- toYaml $spec }}
{{- end }}
