{{- if .Values.broker.create }}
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
  {{- include "durable-pools.brokerSpec" . | nindent 2 }}
{{- end }}
