apiVersion: durablepools.dev/v1alpha1
kind: DurableWorkerPool
metadata:
  name: documents
spec:
  steps: [documents.keywords, documents.fingerprint, documents.render-page]
  concurrency: 8
  worker:
    image: localhost/durable-pools-example:0.2.0
  scaling:
    maxReplicas: 5
    targetWait: 5s
    idleTimeout: auto
