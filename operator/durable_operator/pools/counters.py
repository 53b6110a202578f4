"""Turns the running totals in Redis into what has happened since the last reading."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, zip_longest
from statistics import fmean

from durable_operator.model.identity import Access
from durable_operator.pools.fleet import Member
from durable_operator.pools.observation import Observation, tokens_by_name
from durable_operator.scaling.signals import PodSignals, PodState, QueueSignals
from durable_pools.queues.readings import QueueReading
from durable_pools.wire.names import pod_instance
from durable_pools.wire.status import BUCKETS, Counters

_WAIT_MEMORY = 120  # seconds


@dataclass(frozen=True, slots=True)
class Totals:
    """A pool's counters as they last stood."""

    since: float  # when counting began. A worker's totals from before then are not news.
    at: float = 0  # when `waits` last changed
    added: Mapping[str, int] = field(default_factory=dict)  # jobs ever queued, by name
    # By pod, the start of its worker, and name: the time of its last heartbeat, and its counters.
    counters: Mapping[tuple[str, int, str], tuple[int, Counters]] = field(default_factory=dict)
    waits: tuple[float, ...] = ()  # recent steps by their wait, the older ones counting for less

    def wait_p95(self) -> float | None:
        if not any(self.waits):
            return None
        rank = 0.95 * sum(self.waits)
        index, below = next((i, n) for i, n in enumerate(accumulate(self.waits)) if n >= rank)
        low, high = (0, *BUCKETS)[index], BUCKETS[index]
        return low if high == math.inf else high - (high - low) * (below - rank) / self.waits[index]


def pod_signals(fleet: Sequence[Member], now: float) -> tuple[PodSignals, ...]:
    signals = []
    for member in fleet:
        if member.state is PodState.LOST:
            continue
        beat = member.latest
        limits = (beat.limit, beat.max_limit, beat.brake) if beat else (None, None, None)
        age = now - member.pod.meta.created
        signals.append(PodSignals(member.pod.name, member.state, age, member.slots_in_use, *limits))
    return tuple(signals)


def count(
    before: Totals, access: Access, fleet: Sequence[Member], seen: Observation, target: float
) -> tuple[Totals, tuple[QueueSignals, ...]]:
    layout = access.layout
    states = {pod_instance(member.pod.name): member.state for member in fleet}
    # A pod's totals are kept while it lives, or a gap in its heartbeat would count them all again.
    counters = {
        key: each for key, each in before.counters.items() if pod_instance(key[0]) in states
    }
    added, signals, new_waits = {}, [], []
    for name, tokens in tokens_by_name(access).items():
        finished = run_ms = busy_ms = in_flight = ages_ms = deferred = 0
        waits_here, spans_ms = [], []
        for member in fleet:
            beat = member.heartbeats.get(name)
            if beat is None or (totals := beat.counters) is None:
                continue
            key = (member.pod.name, beat.started_ms, name)
            first = Counters() if beat.started_ms / 1000 >= before.since else totals
            past_ms, past = counters.get(key, (beat.at_ms, first))
            counters[key] = (beat.at_ms, totals)
            spans_ms.append(max(beat.at_ms - past_ms, 0))
            finished += max(totals.finished - past.finished, 0)
            run_ms += max(totals.run_ms - past.run_ms, 0)
            busy_ms += max(totals.busy_ms - past.busy_ms, 0)
            in_flight += totals.in_flight
            deferred += beat.deferred * (member.state is not PodState.DRAINING)
            ages_ms += max(totals.busy_ms - totals.run_ms, 0)
            waits_here.append(
                [max(a - b, 0) for a, b in zip_longest(totals.waits, past.waits, fillvalue=0)]
            )

        readings = [seen.queues[layout.task_queue(token)] for token in tokens]
        if readings[0].added is None:
            # This transport counts no arrivals: they are the finished plus the change in depth.
            added[name] = sum(reading.depth for reading in readings)
            arrived = added[name] - before.added.get(name, added[name]) + finished
            # A job leaves the queue up to a heartbeat before its worker reports it finished. That
            # gives too few arrivals now and too many next time, so most of a shortfall is carried.
            added[name] -= int(0.8 * min(arrived, 0))
        else:
            added[name] = sum(reading.added or 0 for reading in readings)
            arrived = added[name] - before.added.get(name, added[name])
        new_waits += waits_here
        gauges = _gauges(name, readings, states, seen.at)
        signals.append(
            replace(
                gauges,
                active=max(gauges.active - deferred, 0),
                deferred=deferred,
                age=ages_ms / in_flight / 1000 if in_flight else 0,
                arrived=max(arrived, 0),
                started=sum(map(sum, waits_here)),
                late=sum(_longer_than(target, each) for each in waits_here),
                finished=finished,
                run_time=run_ms / 1000,
                busy_time=busy_ms / 1000,
                span=fmean(spans_ms) / 1000 if spans_ms else None,
            )
        )

    waits = before.waits
    if any(map(any, new_waits)):
        fade = math.exp((before.at - seen.at) / _WAIT_MEMORY)
        waits = tuple(map(sum, zip_longest([n * fade for n in waits], *new_waits, fillvalue=0)))
    at = before.at if waits is before.waits else seen.at
    return Totals(before.since, at, added, counters, waits), tuple(signals)


def _longer_than(target: float, waits: Sequence[int]) -> float:
    """Waits are taken to be spread evenly within the bucket that the target falls in."""
    return sum(
        count if low >= target else count * (1 - (target - low) / (high - low))
        for count, low, high in zip(waits, (0, *BUCKETS), BUCKETS, strict=False)
        if high > target
    )


def _gauges(
    name: str, readings: Sequence[QueueReading], states: Mapping[str, PodState], now: float
) -> QueueSignals:
    foreign = draining = 0
    for reading in readings:
        for holder, held in reading.holders.items():
            foreign += held * (holder.instance not in states)
            draining += held * (states.get(holder.instance) is PodState.DRAINING)
    orphaned = sum(reading.orphaned for reading in readings)
    queued = [reading.oldest_ms / 1000 for reading in readings if reading.oldest_ms]
    return QueueSignals(
        name,
        sum(reading.waiting for reading in readings) + orphaned,
        sum(reading.upcoming for reading in readings),
        max(now - min(queued, default=now), 0),
        sum(reading.active for reading in readings) - orphaned - foreign - draining,
        foreign,
        any(reading.paused for reading in readings),
    )
