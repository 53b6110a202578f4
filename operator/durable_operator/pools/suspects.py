"""What the deaths of a pool's containers say about its jobs, and about its need for pods.

The workers run the jobs that they suspect of a crash in pods of their own. Their side of that is in
`durable_pools/supervisor/blame.py` and `isolation.py`.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from durable_operator.model.objects import Pod
from durable_operator.pools.observation import Observation
from durable_pools.queues.readings import Holder
from durable_pools.wire.names import pod_instance


def out_of_memory(
    pods: Sequence[Pod], dead: Collection[Holder], observation: Observation
) -> dict[Holder, int]:
    """How many jobs each dead worker held, if the kubelet says that it ran out of memory."""
    killed = {pod_instance(pod.name) for pod in pods if pod.ran_out_of_memory}
    if not killed:
        return {}
    held = Counter[Holder]()
    for reading in observation.queues.values():
        held.update(
            {x: n for x, n in reading.holders.items() if x in dead and x.instance in killed}
        )
    return dict(held)


def died_with_jobs(
    before: Mapping[str, float], pods: Sequence[Pod], dead: Collection[Holder]
) -> dict[str, float]:
    """When each pod's container last ended, if it held jobs then.

    One of those jobs may have killed it. So unlike a container that cannot start, it does not show
    that another pod would be stuck too.
    """
    instances = {holder.instance for holder in dead}
    return {
        pod.name: pod.died
        for pod in pods
        if pod.died and (before.get(pod.name) == pod.died or pod_instance(pod.name) in instances)
    }
