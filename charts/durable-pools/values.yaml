operator:
  image:
    # A chart that `make push` has published names the image that was published with it.
    repository: localhost/durable-pools-operator
    tag: ""  # the chart's appVersion
    pullPolicy: IfNotPresent
  imagePullSecrets: []
  replicas: 2  # one leads, and the rest stand by
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  priorityClassName: ""
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

crds:
  install: true  # they are upgraded with the chart, and kept when it is uninstalled

rbac:
  # Whoever can edit a pool can run any image in its namespace, and gets the Redis rights that
  # the namespace is granted. True gives that to everyone with Kubernetes's edit or admin role.
  aggregateToEdit: false
  # The groups that may read the operator's Lease and ClusterRoleBinding, and nothing else. With
  # those, kubectl durable tells a tenant when no operator is leading.
  leaseReaders: ["system:authenticated"]

# The DurableBroker named "default". Apart from `create`, this is its spec: see docs/reference.md.
broker:
  create: true
  transport: auto  # bullmq, or adonis-queue with postgres
  prefix: durable
  isolation: auto  # ACL, or External with postgres
  # To use your own Redis, set redis.enabled to false and give its url (or sentinel) here, with
  # credentialsSecretRef and caSecretRef as it needs.
  redis: {}
  # For queues in an AdonisJS app's database, give its url and credentialsSecretRef here: see
  # docs/postgres.md. No engineSecret is made then, and a namespace that names no
  # workerCredentialsSecretRef gets its workers' login from the Secret durable-worker.
  postgres: {}
  namespaces:
    - name: default
      allowFrom: [default]
      engineSecret: {namespace: default, name: durable-engine}

# The bundled Redis: one server, with an append-only file, no eviction and no open default user.
redis:
  enabled: auto  # true, unless broker.postgres is set
  image:
    repository: docker.io/library/redis
    tag: "8.2"
    pullPolicy: IfNotPresent
  maxmemory: 1gb  # well below the memory limit, since rewriting the file forks the server
  resources:
    # auto is maxmemory. Without persistence it is 256Mi, since a change to the request restarts
    # Redis, which would then lose its jobs.
    requests: {cpu: 100m, memory: auto}
    limits: {memory: 2Gi}
  persistence:
    enabled: true  # the volume is kept when the chart is uninstalled
    size: 8Gi
    storageClass: ""  # the cluster's default; EKS has none, so name one there
  podSecurityContext:  # on OpenShift, set these three to null
    runAsUser: 999
    runAsGroup: 999
    fsGroup: 999
  nodeSelector: {}
  tolerations: []

podDisruptionBudget:
  enabled: false  # keeps one operator up through node drains

networkPolicy:
  # Lets only the operator, worker pods and `engines` reach the bundled Redis, and only
  # `monitoring` reach the operator. Each is a list of NetworkPolicy peers.
  enabled: false
  engines: []
  monitoring: []

monitoring:
  labels: {}  # for the Prometheus Operator's selectors
  podMonitor: false  # for the operator and for every worker pod
  alerts: false  # a PrometheusRule
  dashboard: false  # a ConfigMap that Grafana's sidecar picks up
