"""A pool's `spec.scaling`, and what its status says of the autoscaler."""

from typing import Annotated

from pydantic import Field

from durable_operator.api.base import Model, ObjectName, duration, matches, rule, schema, text

AUTO = "auto"
Replicas = Annotated[int, Field(ge=0, le=10_000)]


class Schedule(Model):
    cron: Annotated[
        str,
        text(
            200,
            matches(
                r"^\s*\S+(\s+\S+){4}\s*$",
                "must have five fields (minute, hour, day of month, month and day of week), "
                "such as 0 9 * * MON-FRI",
            ),
        ),
    ]
    """When the window opens, as five cron fields."""
    time_zone: Annotated[str, Field(max_length=64)] = "UTC"
    """The IANA time zone in which cron is read, such as Europe/Lisbon."""
    duration: Annotated[str, duration("1s", "744h")]
    """How long the window stays open, in elapsed time."""
    min_replicas: Replicas
    """The fewest pods while it is open. They are asked for early, so as to be ready."""


class Scaling(Model):
    rules = (
        rule("self.minReplicas <= self.maxReplicas", "may not be above maxReplicas", "minReplicas"),
        rule(
            "!has(self.schedules) || self.schedules.all(s, s.minReplicas <= self.maxReplicas)",
            "no schedule's minReplicas may be above maxReplicas",
            "schedules",
        ),
    )
    min_replicas: Replicas = 0
    """The fewest pods. Set it equal to maxReplicas for a fixed number."""
    max_replicas: Annotated[int, Field(ge=1, le=10_000)] = 10
    """The most pods, not counting those that are draining or lost."""
    target_wait: Annotated[str, duration("100ms", "24h")] = "10s"
    """The aim: 95% of steps start within this."""
    idle_timeout: Annotated[str, duration("0s", "720h", AUTO)] = "60s"
    """How long the pool must be quiet before its last pod goes. With auto, the pool decides, from
    the gaps in its traffic and its start-up time."""
    detect_saturation: bool = True
    """Stop adding pods when that only makes the steps slower."""
    schedules: Annotated[list[Schedule], Field(max_length=20)] | None = None
    """Windows with a higher minReplicas, for peaks that are known beforehand."""
    wake_with: Annotated[list[ObjectName], Field(max_length=20), schema(list_type="set")] | None = (
        None
    )
    """Pools in the same Kubernetes namespace. This pool keeps a pod while one of them has work."""


class Period(Model):
    steps: int
    """The steps that started."""
    on_time_percent: float | None = None
    """The share of them that started within targetWait."""
    pod_hours: float
    """The pods' time, including the time spent starting and draining."""
    work_hours: float
    """The time that the steps would have taken on pods that were always full."""


class AutoscalerStatus(Model):
    rule: str
    """The rule that the pool follows."""
    why: str
    """Why it follows that rule."""
    as_of: str | None = None
    """When the two periods end. It is not updated while the pool has no pods."""
    last_hour: Period | None = None
    """The hour up to asOf."""
    last_day: Period | None = None
    """The day up to asOf."""
    learned: str | None = None
    """What the pool has learned, encoded for the next leader."""
