apiVersion: durablepools.dev/v1alpha1
kind: DurableWorkerPool
metadata:
  name: summaries
spec:
  steps: [docs.summarise]
  concurrency: 4
  worker:
    image: localhost/durable-pools-provider:0.2.0
    env:
      - {name: PROVIDER_URL, value: "http://provider"}
  scaling:
    maxReplicas: 10
    idleTimeout: auto
  limits:
    # The code has the same value. Change it here when your quota changes, and no pod is replaced.
    # With its steps named, the operator knows of the limit before the very first pod has started.
    - {name: provider-calls, steps: [docs.summarise], concurrency: 8, rate: 150/m}
