"""What the operator does for a pool's records of failures. It never reads one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from durable_operator.model.objects import Json, Pod
from durable_operator.model.problems import timestamp
from durable_operator.pools.fleet import Member
from durable_operator.scaling.signals import PodState
from durable_pools.wire.failures import release_of

_HOUR_SECONDS = 3600


def images_of(pods: Iterable[Pod]) -> dict[str, str]:
    """For the directives, since no container can learn its own image.

    A pod's name has its release's, unless Kubernetes has had to shorten a long one.
    """
    releases: dict[str, dict[str, str]] = defaultdict(dict)
    for pod in pods:
        if pod.image:
            releases[release_of(pod.name)][pod.name] = pod.image
    images: dict[str, str] = {}
    for release, by_pod in sorted(releases.items()):
        first, *others = set(by_pod.values())
        images |= by_pod if others else {release: first}
    return images


def last_failure_hour(status: Json, pods: Iterable[Member], now: float) -> str | None:
    """Only the hour, or each failure would rewrite the status."""
    times = (each.recorded_ms / 1000 for pod in pods for each in pod.heartbeats.values())
    if not (latest := min(max(times, default=0), now)):
        return status.get("lastFailureHour")
    return max(timestamp(latest - latest % _HOUR_SECONDS), status.get("lastFailureHour", ""))


def where_to_look(pool: str, hour: str | None, fleet: Sequence[Member], now: float) -> str:
    """A sentence for a message about failing steps, unless no command would show them.

    An older image keeps no records, a pool may switch them off, and a pool at zero has no log.
    """
    if hour and now < datetime.fromisoformat(hour).timestamp() + 2 * _HOUR_SECONDS:
        return f" See: kubectl durable failures {pool}"
    if any(member.state is PodState.WORKING for member in fleet):
        return " The pods' logs have the errors."
    return ""
