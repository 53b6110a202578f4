kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: durable-pools
nodes:
  - role: control-plane
    # The demo and the tests run the engine outside the cluster, and reach Redis by these.
    extraPortMappings:
      - {containerPort: 30379, hostPort: 30379, listenAddress: 127.0.0.1}
      - {containerPort: 30380, hostPort: 30380, listenAddress: 127.0.0.1}
