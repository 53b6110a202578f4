"""`kubectl durable rotate`."""

from datetime import UTC, datetime

from durable_operator.api.base import ROTATE_ANNOTATION
from durable_operator.plugin import kubectl
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import BROKERS, POOLS, Kubectl


def rotate(
    pool: kubectl.PoolName,
    namespace: kubectl.Namespace = None,
    context: kubectl.Context = None,
    kubeconfig: kubectl.Kubeconfig = None,
) -> None:
    """Give a pool a new Redis password. Its pods are replaced, and no step is interrupted."""
    cluster = Kubectl(context=context, kubeconfig=kubeconfig, namespace=namespace)
    broker = cluster.get(POOLS, pool)["spec"]["broker"]
    try:
        is_external = cluster.get(BROKERS, broker)["spec"]["isolation"] == "External"
    except Refusal:  # a team may not be allowed to read brokers
        is_external = False
    if is_external:
        raise Refusal(
            f"broker {broker} has isolation: External, so its passwords are made elsewhere. "
            "Change the Secret that its workerCredentialsSecretRef names."
        )
    cluster.annotate(pool, ROTATE_ANNOTATION, datetime.now(UTC).isoformat())
    print(f"Rotation requested. The old password works until the last old pod of {pool} is gone.")
