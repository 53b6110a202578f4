# kind-config.yaml, with two workers. The control plane then takes only pods that tolerate it.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: durable-pools
nodes:
  - role: control-plane
    # The demo and the tests run the engine outside the cluster, and reach Redis by these.
    extraPortMappings:
      - {containerPort: 30379, hostPort: 30379, listenAddress: 127.0.0.1}
      - {containerPort: 30380, hostPort: 30380, listenAddress: 127.0.0.1}
      - {containerPort: 30381, hostPort: 30381, listenAddress: 127.0.0.1}
  - role: worker
  - role: worker
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    # As on OpenShift, an owner reference needs the right to go with it.
    apiServer: {extraArgs: {enable-admission-plugins: "NodeRestriction,OwnerReferencesPermissionEnforcement"}}
    # These have no standby, and would exit whenever a busy machine made them late for an election.
    controllerManager: {extraArgs: {leader-elect: "false"}}
    scheduler: {extraArgs: {leader-elect: "false"}}
    # The cluster is thrown away, so it need not wait for the disk.
    etcd: {local: {extraArgs: {unsafe-no-fsync: "true"}}}
