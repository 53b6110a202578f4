kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: durable-pools
nodes:
  - role: control-plane
    # Built for the version of kind in tests/cluster/tools.py. Raise the two together.
    image: kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48
    # The demo and the tests run the engine outside the cluster, and reach Redis by these.
    extraPortMappings:
      - {containerPort: 30379, hostPort: 30379, listenAddress: 127.0.0.1}
      - {containerPort: 30380, hostPort: 30380, listenAddress: 127.0.0.1}
      - {containerPort: 30381, hostPort: 30381, listenAddress: 127.0.0.1}
