# CI applies this for each pull request. When it closes:
#   kubectl delete namespace pr-123 && kubectl durable purge pr-123 --broker previews --yes
apiVersion: v1
kind: Namespace
metadata:
  name: pr-123
  labels: {environment: preview}
---
apiVersion: durablepools.dev/v1alpha1
kind: DurableWorkerPool
metadata:
  name: documents
  namespace: pr-123
spec:
  broker: previews
  namespace: pr-123
  steps: [documents.keywords]
  worker:
    image: localhost/durable-pools-example:0.2.0
  scaling:
    maxReplicas: 1
