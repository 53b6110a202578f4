{{- if include "durable-pools.hasRedis" . }}
{{- include "durable-pools.checkStorage" . }}
apiVersion: v1
kind: Service
metadata:
  {{- include "durable-pools.metadata" (list . "durable-redis" "keep") | nindent 2 }}
spec:
  selector:
    {{- include "durable-pools.selector" "durable-redis" | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "durable-pools.metadata" (list . "durable-redis" "keep") | nindent 2 }}
spec:
  serviceName: durable-redis
  replicas: 1
  selector:
    matchLabels:
      {{- include "durable-pools.selector" "durable-redis" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "durable-pools.selector" "durable-redis" | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        {{- with .Values.redis.podSecurityContext }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.operator.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- range $field := list "nodeSelector" "tolerations" }}
      {{- with index $.Values.redis $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: redis
          image: "{{ .Values.redis.image.repository }}:{{ .Values.redis.image.tag }}"
          imagePullPolicy: {{ .Values.redis.image.pullPolicy }}
          command: [sh, -ec]
          args:
            # Nobody can log in as the default user, but Redis replays its own log with that
            # user's rights. The operator's users are carried over from the last start.
            # An engine never sends a job twice, so on a volume each write is synced before its reply.
            - |
              hash=$(printf %s "$REDISCLI_AUTH" | sha256sum | cut -d ' ' -f 1)
              echo "user default off ~* &* +@all" > /data/next.acl
              echo "user admin on #$hash ~* &* +@all" >> /data/next.acl
              grep -sEv '^user (default|admin) ' /data/users.acl >> /data/next.acl || true
              mv /data/next.acl /data/users.acl
              exec redis-server --dir /data --aclfile /data/users.acl --protected-mode no \
                --appendonly yes --save '' {{- if .Values.redis.persistence.enabled }} --appendfsync always{{ end }} {{- include "durable-pools.redisDatabases" . }} \
                --maxmemory {{ .Values.redis.maxmemory }} --maxmemory-policy noeviction
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: durable-redis-admin, key: password}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec:
              command: [redis-cli, --user, admin, -e, ping]
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ include "durable-pools.redisResources" .Values.redis }}
          volumeMounts:
            - {name: data, mountPath: /data}
          {{- include "durable-pools.containerSecurity" . | nindent 10 }}
  {{- if .Values.redis.persistence.enabled }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.redis.persistence.storageClass }}
        storageClassName: {{ . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.redis.persistence.size }}}
  {{- else }}
      volumes:
        - {name: data, emptyDir: {}}
  {{- end }}
{{- end }}
