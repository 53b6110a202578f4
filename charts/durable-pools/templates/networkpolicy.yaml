{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "durable-pools.metadata" (list . "durable-operator") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "durable-pools.selector" "durable-operator" | nindent 6 }}
  policyTypes: [Ingress]
  {{- with .Values.networkPolicy.monitoring }}
  ingress:
    - from: {{ toJson . }}
      ports: [{port: http}]
  {{- end }}
{{- if include "durable-pools.hasRedis" . }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "durable-pools.metadata" (list . "durable-redis" "keep") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "durable-pools.selector" "durable-redis" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: redis}]
      from:
        - podSelector:
            matchLabels:
              {{- include "durable-pools.selector" "durable-operator" | nindent 14 }}
        - namespaceSelector: {}
          podSelector:
            matchExpressions:
              - {key: durablepools.dev/pool, operator: Exists}
        {{- range .Values.networkPolicy.engines }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
{{- end }}
