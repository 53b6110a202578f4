apiVersion: durablepools.dev/v1alpha1
kind: DurableWorkerPool
metadata:
  name: primes
spec:
  steps: [primes.count]
  worker:
    image: registry.example.com/primes:1
