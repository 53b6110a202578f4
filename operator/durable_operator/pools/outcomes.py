"""How the steps of some pods have ended since the last reading."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from durable_operator.pools.counters import Totals
from durable_operator.pools.fleet import Member
from durable_operator.scaling.signals import PodState
from durable_pools.wire.status import Counters


@dataclass(slots=True)
class Outcomes:
    """For one step name. Steps whose runs were cancelled say nothing of a release."""

    started: int = 0
    ended: int = 0
    failures: int = 0
    seconds: float = 0  # that the ended steps took
    repeats: int = 0  # of the ended: those that had been claimed before
    repeats_failed: int = 0
    errors: Counter[str] = field(default_factory=Counter)  # by type
    # As they stand now:
    running: int = 0
    ages: tuple[float, ...] = ()  # of the oldest running steps, in seconds


def since(before: Totals, fleet: Iterable[Member]) -> dict[str, Outcomes]:
    outcomes: dict[str, Outcomes] = {}
    for member in fleet:
        for name, beat in member.heartbeats.items():
            if (totals := beat.counters) is None:
                continue
            first = Counters() if beat.started_ms / 1000 >= before.since else totals
            _, past = before.counters.get((member.pod.name, beat.started_ms, name), (0, first))
            sums = outcomes.setdefault(name, Outcomes())
            _add(sums, totals, past)
            if member.state is not PodState.DRAINING:
                sums.running += totals.in_flight + beat.deferred
                # A worker that gives no ages gives their sum, and no step is older than that.
                ages_ms = totals.ages_ms or (max(totals.busy_ms - totals.run_ms, 0),)
                sums.ages += tuple(age / 1000 for age in ages_ms[: totals.in_flight])
    return outcomes


def _add(sums: Outcomes, totals: Counters, past: Counters) -> None:
    """A tenant can write its own heartbeats, so no count is trusted to fit with another."""
    cancelled = max(totals.cancelled - past.cancelled, 0)
    ended = max(totals.finished - past.finished - cancelled, 0)
    failures = _within(totals.failed - past.failed - cancelled, 0, ended)
    repeats = _within(totals.repeats - past.repeats, 0, ended)
    least_failed = max(failures + repeats - ended, 0)
    sums.started += max(sum(totals.waits) - sum(past.waits), 0)
    sums.ended += ended
    sums.failures += failures
    sums.seconds += max(totals.run_ms - past.run_ms, 0) / 1000
    sums.repeats += repeats
    sums.repeats_failed += _within(
        totals.repeats_failed - past.repeats_failed, least_failed, min(repeats, failures)
    )
    if failures:
        sums.errors += Counter(dict(totals.errors)) - Counter(dict(past.errors))


def _within(count: int, least: int, most: int) -> int:
    return min(max(count, least), most)


def commonest(errors: Counter[str]) -> Counter[str]:
    """Few enough types of error to keep for as long as a pool lives."""
    return Counter(dict(errors.most_common(8)))
