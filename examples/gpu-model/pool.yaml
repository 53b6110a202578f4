apiVersion: durablepools.dev/v1alpha1
kind: DurableWorkerPool
metadata:
  name: embeddings
spec:
  steps: [search.embed]
  concurrency: 2
  worker:
    image: registry.example.com/embeddings:1
    startupTimeout: 10m
    env:
      - {name: MODEL_PATH, value: /models/embedder}
    resources:
      limits: {nvidia.com/gpu: 1, memory: 8Gi}
  podTemplate:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: worker
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: models, readOnly: true}
  scaling:
    maxReplicas: 4
    targetWait: 3m    # longer than a pod takes to start, or the first steps are always late
    idleTimeout: auto # the pool learns whether its lulls are long enough to sleep through
