# The platform team applies this once. Each Kubernetes namespace with the label then has the engine
# namespace of its own name, and a Secret durable-engine with its engine's login.
apiVersion: durablepools.dev/v1alpha1
kind: DurableBroker
metadata:
  name: previews
spec:
  prefix: preview
  redis:
    url: redis://durable-redis.durable-system.svc:6379
    credentialsSecretRef: {name: durable-redis-admin}
  selfService:
    namespaceSelector:
      matchLabels: {environment: preview}
