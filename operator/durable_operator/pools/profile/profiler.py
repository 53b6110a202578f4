"""What one plan hands to the next about a pool's profile."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pydantic import ValidationError

from durable_operator.api.profile import Profile
from durable_operator.model.objects import Json
from durable_operator.pools.counters import Totals
from durable_operator.pools.fleet import Member
from durable_operator.pools.profile.figures import figures
from durable_operator.pools.profile.record import Record, Window, decode
from durable_operator.scaling.signals import PodState

_AT_WORK = (PodState.WORKING, PodState.DRAINING)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Unrecorded:
    """What has been seen of one release since the record was last renewed."""

    revision: str
    since: float
    workers: Mapping[tuple[str, int], Member]  # each as last seen, by its pod and its start
    working_seconds: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Profiler:
    recorded: Totals  # the pool's counters when the record was last renewed
    record: Record | None = None
    status: Json | None = None  # kept as it is written, so that a plan need not convert it
    unrecorded: _Unrecorded | None = None
    working_at: float | None = None  # the time of the last plan, if a pod was then working

    @classmethod
    def from_status(cls, status: Json, now: float) -> "Profiler":
        try:
            stored = Profile.model_validate(status["profile"])
        except (KeyError, ValidationError):
            return cls(recorded=Totals(since=now))
        record = decode(stored.record or "")
        return cls(recorded=Totals(since=now), record=record, status=stored.to_manifest())

    def to_status(self) -> Json:
        return {"profile": self.status} if self.status else {}

    def seeing(self, revision: str, fleet: Sequence[Member], now: float) -> "Profiler":
        """For each plan. `fleet` has only the pods of that release."""
        if not fleet and self.working_at is None:
            return self
        seen = {
            (member.pod.name, member.latest.started_ms if member.latest else 0): member
            for member in fleet
            if member.latest or member.pod.ran_out_of_memory
        }
        seconds = 0 if self.working_at is None else max(now - self.working_at, 0)
        since = now
        if (past := self.unrecorded) and past.revision == revision:
            since = past.since
            seen = {**past.workers, **seen}
            seconds += past.working_seconds
        unrecorded = past
        if seen:
            unrecorded = _Unrecorded(
                revision=revision, since=since, workers=seen, working_seconds=seconds
            )
        is_working = any(member.state in _AT_WORK for member in fleet)
        return replace(self, unrecorded=unrecorded, working_at=now if is_working else None)

    def renewed(self, totals: Totals, now: float) -> "Profiler":
        """`totals` are the pool's counters in the plan that was last seen."""
        if (new := self.unrecorded) is None:
            return replace(self, recorded=totals)
        record = self.record
        if record is None or record.revision != new.revision:
            record = Record(new.revision, int(new.since), (Window(int(new.since)),))
        record = record.plus(list(new.workers.values()), self.recorded, new.working_seconds, now)
        status = figures(record, now).to_manifest()
        return Profiler(recorded=totals, record=record, status=status, working_at=self.working_at)
