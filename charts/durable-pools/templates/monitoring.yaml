{{- define "durable-pools.monitoringMetadata" -}}
{{- include "durable-pools.metadata" . }}
{{- with (first .).Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "durable-pools.monitoringMetadata" (list . "durable-operator") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "durable-pools.selector" "durable-operator" | nindent 6 }}
  podMetricsEndpoints:
    - port: http
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "durable-pools.monitoringMetadata" (list . "durable-workers") | nindent 2 }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchExpressions:
      - {key: durablepools.dev/pool, operator: Exists}
  podMetricsEndpoints:
    - port: http
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_label_durablepools_dev_pool], targetLabel: pool}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "durable-pools.monitoringMetadata" (list . "durable-pools") | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "durable-pools.monitoringMetadata" (list . "durable-pools-dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  durable-pools.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
