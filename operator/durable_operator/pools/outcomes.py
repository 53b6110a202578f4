"""How the steps of some pods have ended since the last reading."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from durable_operator.pools.counters import Totals
from durable_operator.pools.fleet import Member
from durable_operator.scaling.signals import PodState
from durable_pools.wire.status import Counters


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcomes:
    """For one step name. Steps of cancelled runs are left out, since no release is at fault."""

    started: int = 0
    ended: int = 0
    failures: int = 0
    seconds: float = 0  # that the ended steps took
    repeats: int = 0  # of the ended: those that had been claimed before
    repeats_failed: int = 0
    errors: Counter[str] = field(default_factory=Counter)  # by type
    retries_failed: int = 0  # of the failures, on probation: those that the engine had sent before
    dropped_fields: frozenset[str] = frozenset()  # that inputs had: see rollout/fields.py
    # As they stand now:
    running: int = 0
    ages: tuple[float, ...] = ()  # of the oldest running steps, in seconds

    def first_attempts(self) -> "Outcomes":
        """Without the failed retries, so that one bad input is one failure."""
        again = self.retries_failed
        return replace(self, ended=self.ended - again, failures=self.failures - again)


NO_OUTCOMES = Outcomes()


def since(before: Totals, fleet: Iterable[Member]) -> dict[str, Outcomes]:
    outcomes: dict[str, Outcomes] = {}
    for member in fleet:
        for name, heartbeat in member.heartbeats.items():
            if (totals := heartbeat.counters) is None:
                continue
            _, past = before.previous(member.pod.name, name, heartbeat)
            sums = _plus(outcomes.get(name, NO_OUTCOMES), totals, past)
            if member.state is not PodState.DRAINING and (totals.in_flight or heartbeat.deferred):
                # A worker reports its steps' ages only once it has heard of a rollout. Until then
                # their sum is known, and no step can be older than that.
                ages_ms = totals.ages_ms or (max(totals.busy_ms - totals.run_ms, 0),)
                sums = replace(
                    sums,
                    running=sums.running + totals.in_flight + heartbeat.deferred,
                    ages=(*sums.ages, *(age / 1000 for age in ages_ms[: totals.in_flight])),
                )
            outcomes[name] = sums
    return outcomes


def _plus(sums: Outcomes, totals: Counters, past: Counters) -> Outcomes:
    """A tenant can write its own heartbeats, so each count is clamped to fit the others."""
    if totals == past:
        return sums
    cancelled = max(totals.cancelled - past.cancelled, 0)
    ended = max(totals.finished - past.finished - cancelled, 0)
    failures = _within(totals.failed - past.failed - cancelled, 0, ended)
    repeats = _within(totals.repeats - past.repeats, 0, ended)
    repeats_failed = _within(
        totals.repeats_failed - past.repeats_failed,
        max(failures + repeats - ended, 0),
        min(repeats, failures),
    )
    dropped = sums.dropped_fields
    if totals.dropped_fields != past.dropped_fields:
        dropped |= {path for path, _ in set(totals.dropped_fields) - set(past.dropped_fields)}
    retries_failed = _within(totals.retries_failed - past.retries_failed, 0, failures)
    errors = sums.errors
    if failures:
        errors = errors + (Counter(dict(totals.errors)) - Counter(dict(past.errors)))
    return replace(
        sums,
        started=sums.started + max(sum(totals.waits) - sum(past.waits), 0),
        ended=sums.ended + ended,
        failures=sums.failures + failures,
        seconds=sums.seconds + max(totals.run_ms - past.run_ms, 0) / 1000,
        repeats=sums.repeats + repeats,
        repeats_failed=sums.repeats_failed + repeats_failed,
        errors=errors,
        retries_failed=sums.retries_failed + retries_failed,
        dropped_fields=dropped,
    )


def _within(count: int, least: int, most: int) -> int:
    return min(max(count, least), most)


def commonest(errors: Counter[str]) -> Counter[str]:
    """Only the commonest types, so that a counter which is kept for a pool's life cannot grow."""
    return Counter(dict(errors.most_common(8)))
