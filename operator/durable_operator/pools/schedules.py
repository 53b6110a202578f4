"""Which of a pool's schedules is raising its minReplicas, and when the next one will."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from durable_operator.api.scaling import Schedule
from durable_operator.model.problems import Problem
from durable_operator.reasons import Reason
from durable_pools.wire.durations import parse_duration

_MIN_LEAD_SECONDS = 30  # a window's pods are asked for at least this long before it opens


@dataclass(frozen=True, slots=True, kw_only=True)
class Scheduled:
    min_replicas: int = 0
    why: str = ""
    next_at: float = math.inf  # when the pods of a later window must be asked for
    problem: Problem | None = None  # with the first schedule that cannot be followed


def scheduled(schedules: Sequence[Schedule], startup: float | None, now: float) -> Scheduled:
    """`startup` is how long one pod has lately taken to start. Many at once may take longer."""
    found = Scheduled()
    lead = max(2 * (startup or 0), _MIN_LEAD_SECONDS)
    for index, schedule in enumerate(schedules):
        name = f"scaling.schedules[{index}]"
        # Windows open on whole minutes, so the answer stands for a minute and can be cached.
        earliest = (now - parse_duration(schedule.duration)) // 60 * 60
        opens = _first_opening(schedule.cron, schedule.time_zone, earliest)
        if isinstance(opens, str):
            problem = Problem(
                reason=Reason.INVALID_SCHEDULE, message=f"spec.{name} is not followed: {opens}"
            )
            found = replace(found, problem=found.problem or problem)
        elif opens - lead > now:
            found = replace(found, next_at=min(found.next_at, opens - lead))
        elif schedule.min_replicas > found.min_replicas:
            why = f"{name} asks for {schedule.min_replicas}."
            found = replace(found, min_replicas=schedule.min_replicas, why=why)
    return found


@lru_cache(maxsize=4096)
def _first_opening(cron: str, zone: str, after: float) -> float | str:
    """The time of the first opening after `after`, or else what is wrong and how to fix it."""
    try:
        start = datetime.fromtimestamp(after, ZoneInfo(zone))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return f"there is no timeZone {zone!r}. Use an IANA name, such as Europe/Lisbon."
    try:
        # In the hour that a clock repeats, the first time offered may be from its first pass.
        return next(at for each in CronSim(cron, start) if (at := each.timestamp()) > after)
    except (CronSimError, TypeError) as error:
        cause = str(error).lower() if isinstance(error, CronSimError) else "bad syntax"
        return f"its cron, {cron!r}, is not valid ({cause}). An example is '0 9 * * MON-FRI'."
    except StopIteration:
        return f"its cron, {cron!r}, matches no date. Check its day and month."
