apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "durable-pools.metadata" (list . "durable-operator") | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels:
      {{- include "durable-pools.selector" "durable-operator" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "durable-pools.selector" "durable-operator" | nindent 8 }}
      {{- with .Values.operator.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: durable-operator
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          # If an upgrade counted the pods that it replaces, both new ones could get the same node.
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "durable-pools.selector" "durable-operator" | nindent 14 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values.operator $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if include "durable-pools.hasRedis" . }}
      # The password is made here, not in a template, so that rendering always gives the same text.
      # It is not made in Redis's own pod, which an upgrade of this image would then restart.
      initContainers:
        - name: redis-login
          {{- include "durable-pools.operatorImage" . | nindent 10 }}
          args: [--namespace={{ .Release.Namespace }}, ensure-login, durable-redis-admin]
          resources: {{ toJson .Values.operator.resources }}
          {{- include "durable-pools.containerSecurity" . | nindent 10 }}
      {{- end }}
      containers:
        - name: operator
          {{- include "durable-pools.operatorImage" . | nindent 10 }}
          args: [--namespace={{ .Release.Namespace }}]
          env:
            # A variable, so that a command run with kubectl exec finds the port too.
            - {name: DURABLE_HTTP_PORT, value: "8080"}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 30
          # A process that is short of CPU is slow to start and to answer, and a restart only adds
          # to its work. A standby takes over from a stuck leader without waiting for these probes.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 30
            failureThreshold: 450
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 30
            failureThreshold: 6
          resources: {{ toJson .Values.operator.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "durable-pools.containerSecurity" . | nindent 10 }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "durable-pools.metadata" (list . "durable-operator") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "durable-pools.selector" "durable-operator" | nindent 6 }}
{{- end }}
