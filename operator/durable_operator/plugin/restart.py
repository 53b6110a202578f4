"""`kubectl durable restart`."""

import json
from datetime import UTC, datetime

from durable_operator.api.rollout import RESTART_ANNOTATION
from durable_operator.plugin import kubectl
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import POOLS, Kubectl
from durable_operator.plugin.rollout import when_acted_on

# Flux removes the fields of any manager whose name starts with kubectl, which would be a second
# restart.
_FIELD_MANAGER = "durable-pools-restart"


def restart(
    pool: kubectl.PoolName,
    namespace: kubectl.Namespace = None,
    context: kubectl.Context = None,
    kubeconfig: kubectl.Kubeconfig = None,
) -> None:
    """Replace a pool's pods as a new release, so that they read a changed Secret or ConfigMap."""
    cluster = Kubectl(context=context, kubeconfig=kubeconfig, namespace=namespace)
    body = next(when_acted_on(cluster, pool))
    if body["status"].get("rollout", {}).get("phase") == "RolledBack":
        raise Refusal(
            f"the spec of {pool} has been rolled back, and a restart would try it again. To do "
            f"that, run: kubectl durable rollout retry {pool}. Otherwise apply the old spec first."
        )
    annotations = {RESTART_ANNOTATION: datetime.now(UTC).isoformat()}
    patch = {"spec": {"podTemplate": {"metadata": {"annotations": annotations}}}}
    flags = "--type=merge", f"--field-manager={_FIELD_MANAGER}", f"--patch={json.dumps(patch)}"
    cluster.run("patch", *flags, "--", POOLS, pool)
    print(f"Restart requested. To follow it, run: kubectl durable rollout status {pool}")
