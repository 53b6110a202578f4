{{/* A size in Redis's units or in Kubernetes's, as a number of bytes. */}}
{{- define "durable-pools.bytes" -}}
{{- $text := toString . | lower }}
{{- $unit := regexFind "[a-z]*$" $text }}
{{- $decimal := dict "" 1 "k" 1e3 "m" 1e6 "g" 1e9 "t" 1e12 }}
{{- $binary := dict "kb" 1024 "ki" 1024 "mb" 1048576 "mi" 1048576 "gb" 1073741824 "gi" 1073741824 "ti" 1099511627776 }}
{{- mulf (trimSuffix $unit $text) (get (merge $decimal $binary) $unit | default 0) | int64 }}
{{- end }}

{{/*
Takes .Values.redis. Under memory pressure, the kubelet first evicts the pods that use more than
they request, so Redis requests all that it may store, within its limit.
*/}}
{{- define "durable-pools.redisResources" -}}
{{- $resources := .resources }}
{{- if eq (toString (($resources).requests).memory) "auto" }}
{{- $resources = deepCopy $resources }}
{{- $memory := "256Mi" }}
{{- $bytes := include "durable-pools.bytes" .maxmemory | int64 }}
{{- if and .persistence.enabled (gt $bytes 268435456) }}
{{- $memory = printf "%dMi" (div $bytes 1048576) }}
{{- end }}
{{- with ($resources.limits).memory }}
{{- $limit := include "durable-pools.bytes" . | int64 }}
{{- if and $limit (lt $limit (include "durable-pools.bytes" $memory | int64)) }}
{{- $memory = . }}
{{- end }}
{{- end }}
{{- $_ := set $resources.requests "memory" $memory }}
{{- end }}
{{- toJson $resources }}
{{- end }}

{{/*
Refuses an install whose Redis would wait for a volume for ever. `lookup` finds nothing when Helm
only renders, as for Argo CD, so nothing is refused then.
*/}}
{{- define "durable-pools.checkStorage" -}}
{{- $persistence := .Values.redis.persistence }}
{{- if and .Release.IsInstall $persistence.enabled (not $persistence.storageClass) (lookup "v1" "Namespace" "" "kube-system") }}
{{- $served := lookup "v1" "PersistentVolumeClaim" .Release.Namespace "data-durable-redis-0" }}
{{- $classes := list }}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
{{- $classes = append $classes .metadata.name }}
{{- range $key, $value := .metadata.annotations }}
{{- $served = or $served (and (hasSuffix "/is-default-class" $key) (eq $value "true")) }}
{{- end }}
{{- end }}
{{- range (lookup "v1" "PersistentVolume" "" "").items }}
{{- $served = or $served (and (not .spec.storageClassName) (eq (dig "status" "phase" "" .) "Available")) }}
{{- end }}
{{- if not $served }}
{{- fail (printf "this cluster has no default StorageClass, so Redis would stay Pending. Set redis.persistence.storageClass (the cluster has: %s), or for a trial set redis.persistence.enabled to false" (join ", " $classes | default "none")) }}
{{- end }}
{{- end }}
{{- end }}

{{/*
Each namespace gets a database of its own, and Redis has only 16 by default. A Redis with no volume
loses its jobs when its arguments change. So it gets more only if `lookup` shows that it is new, or
has them already. `lookup` finds nothing when Helm only renders, as for Argo CD.
*/}}
{{- define "durable-pools.redisDatabases" -}}
{{- $flag := " --databases 1024" }}
{{- $running := lookup "apps/v1" "StatefulSet" .Release.Namespace "durable-redis" }}
{{- $isNew := and (not $running) (lookup "v1" "Namespace" "" "kube-system") }}
{{- if or .Values.redis.persistence.enabled $isNew (contains $flag (toJson $running)) }}
{{- $flag }}
{{- end }}
{{- end }}
