"""Which steps and workflows a pool's image has. Only a pod knows, so the status keeps it."""

from collections.abc import Iterable

from durable_operator.model.objects import Json
from durable_operator.pools.fleet import Member


def image_steps(pods: Iterable[Member], status: Json) -> list[str] | None:
    """As the newest of the current pods reports them, or else as the status has them."""
    current = (each for each in pods if each.is_current)
    for member in sorted(current, key=lambda each: each.pod.meta.seniority, reverse=True):
        for heartbeat in member.heartbeats.values():
            if heartbeat.image_steps:
                return list(heartbeat.image_steps)
    return status.get("imageSteps")
