apiVersion: durablepools.dev/v1alpha1
kind: DurableWorkerPool
metadata:
  name: summaries
spec:
  steps: [docs.summarise]
  concurrency: 4
  worker:
    image: localhost/durable-pools-provider:0.1.0
    env:
      - {name: PROVIDER_URL, value: "http://provider"}
  scaling:
    maxReplicas: 10
  limits:
    # The code has the same value. Change it here when your quota changes, and no pod is replaced.
    - {name: provider-calls, concurrency: 8, rate: 150/m}
