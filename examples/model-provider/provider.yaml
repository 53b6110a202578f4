# The mock provider. To see what it has served and refused: kubectl logs deployment/provider
apiVersion: apps/v1
kind: Deployment
metadata:
  name: provider
spec:
  selector:
    matchLabels: {app: provider}
  template:
    metadata:
      labels: {app: provider}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: provider
          image: localhost/durable-pools-provider:0.2.0
          command: [python, provider.py]
          readinessProbe: {tcpSocket: {port: 8000}, periodSeconds: 1}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Service
metadata:
  name: provider
spec:
  selector: {app: provider}
  ports: [{port: 80, targetPort: 8000}]
