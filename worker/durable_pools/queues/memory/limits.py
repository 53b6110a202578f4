"""The permits and the states of a store's limits."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from durable_pools.queues.jobs import LimitUpdates, Permits
from durable_pools.queues.limits import LimitState, LimitUsage, PermitAllocator
from durable_pools.queues.readings import LimitReading
from durable_pools.wire.limits import Limit


@dataclass(slots=True, kw_only=True)
class _Permit:
    ends_ms: int
    is_starting: bool


class Limits:
    """The limits of one scope."""

    def __init__(self) -> None:
        self.states: defaultdict[str, LimitState] = defaultdict(LimitState)
        self._permits: defaultdict[str, dict[bytes, _Permit]] = defaultdict(dict)  # by lease

    def allocator(
        self, asked: Iterable[str], updates: LimitUpdates, now_ms: int, lease_ms: int
    ) -> PermitAllocator:
        """Applies the updates, and drops the permits that have run out."""
        for each in updates.started:
            for name in each.limits:
                if permit := self._permits[name].get(each.lease):
                    permit.is_starting = False
        for each in updates.kept:
            self.renew(each, now_ms + lease_ms)
        for each in updates.returned:
            self.give_back(each)
        started = (name for each in updates.started for name in each.limits)
        horizon_ms = min(now_ms, updates.horizon_ms)
        usage = {}
        for name in {*asked, *started, *updates.charges, *updates.pauses}:
            permits = self._permits[name]
            expired = [x for x, each in permits.items() if each.ends_ms <= horizon_ms]
            abandoned = sum(permits.pop(lease).is_starting for lease in expired)
            usage[name] = LimitUsage(
                state=self.states[name],
                running=len(permits),
                starting=sum(each.is_starting for each in permits.values()),
                abandoned=abandoned,
            )
        allocator = PermitAllocator(usage=usage, now_ms=now_ms)
        allocator.apply(updates)
        return allocator

    def grant(self, permits: Permits, ends_ms: int) -> None:
        for name in permits.limits:
            self._permits[name][permits.lease] = _Permit(ends_ms=ends_ms, is_starting=True)

    def renew(self, permits: Permits, ends_ms: int) -> None:
        for name in permits.limits:
            restored = _Permit(ends_ms=ends_ms, is_starting=False)
            self._permits[name].setdefault(permits.lease, restored).ends_ms = ends_ms

    def give_back(self, permits: Permits) -> None:
        for name in permits.limits:
            self._permits[name].pop(permits.lease, None)

    def take_back(self, lease: bytes, may_have_started: bool, now_ms: int) -> None:
        for name, permits in self._permits.items():
            if (permit := permits.pop(lease, None)) and permit.is_starting and may_have_started:
                self.states[name].advance(now_ms)
                self.states[name].spend(now_ms, starts=1)

    def reading(self, limit: Limit, now_ms: int) -> LimitReading:
        live = [each for each in self._permits[limit.name].values() if each.ends_ms > now_ms]
        starting = sum(each.is_starting for each in live)
        return self.states[limit.name].reading(limit, len(live), starting, now_ms)
