apiVersion: durablepools.dev/v1alpha1
kind: DurableWorkerPool
metadata:
  name: orders
spec:
  steps: [orders.total]
  workflows: [checkout]
  worker:
    image: registry.example.com/orders:1
    app: app:worker
