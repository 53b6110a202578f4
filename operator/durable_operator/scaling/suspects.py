"""The pods that a pool needs beyond its load, for jobs that are suspected of a crash."""

from collections.abc import Sequence
from dataclasses import replace

from durable_operator.scaling.need import Need, count_pods
from durable_operator.scaling.signals import PodSignals, PodState


def with_suspects(need: Need, pods: Sequence[PodSignals], has_work: bool) -> Need:
    """`need` is for the other jobs. A pod that suspects have, or have killed, runs none."""
    working = [pod for pod in pods if pod.state is PodState.WORKING]
    taken = sum(pod.is_isolating for pod in working)
    restarting = sum(pod.is_restarting for pod in pods) if has_work else 0
    # Suspects go from pod to pod, so several pods may report the same ones.
    groups = max((pod.suspect_groups for pod in working), default=0)
    if not (taken or groups or restarting):
        return need
    # They need empty pods, however few the busy ones would be if their steps were packed together.
    busy = sum(pod.in_flight > 0 and not pod.is_isolating for pod in working) if groups else 0
    why = need.why
    if taken or groups:
        why += (
            f" Steps that are suspected of a crash need {count_pods(taken + groups)} of their own."
        )
    if restarting:
        why += f" {count_pods(restarting)} died with steps, and must restart."
    return replace(need, pods=max(need.pods, busy) + taken + groups + restarting, why=why)
