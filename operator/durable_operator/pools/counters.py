"""Turns the running totals in the store into what has happened since the last reading."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, zip_longest
from statistics import fmean

from durable_operator.model.identity import Access
from durable_operator.pools.fleet import Member
from durable_operator.pools.observation import Observation
from durable_operator.scaling.signals import PodSignals, PodState, QueueSignals
from durable_pools.queues.readings import QueueReading
from durable_pools.wire.names import pod_instance
from durable_pools.wire.status import BUCKETS, Counters, Heartbeat

_WAIT_WINDOW_SECONDS = 120  # of the moving histogram of waits
_CARRIED_SHORTFALL_FRACTION = 0.8


@dataclass(frozen=True, slots=True, kw_only=True)
class Totals:
    """A pool's counters as they last stood."""

    since: float  # when this leader began to count
    added: Mapping[str, int] = field(default_factory=dict)  # jobs ever queued, by name
    # By pod, the start of its worker, and name: the time of its last heartbeat, and its counters.
    counters: Mapping[tuple[str, int, str], tuple[int, Counters]] = field(default_factory=dict)
    waits: tuple[float, ...] = ()  # a histogram over BUCKETS, in which older steps count for less
    waits_at: float = 0  # when `waits` last changed

    def previous(self, pod: str, name: str, heartbeat: Heartbeat) -> tuple[int, Counters]:
        """The time and the counters that a heartbeat is to be compared with.

        A worker that is seen for the first time counts from zero. But if it started before this
        leader did, its totals so far are old, and counting them would look like a burst.
        """
        assert heartbeat.counters is not None
        if known := self.counters.get((pod, heartbeat.started_ms, name)):
            return known
        is_new = heartbeat.started_ms / 1000 >= self.since
        return heartbeat.at_ms, Counters() if is_new else heartbeat.counters

    def wait_p95(self) -> float | None:
        return p95(self.waits)


def p95(counts: Sequence[float]) -> float | None:
    """In seconds, of a histogram over BUCKETS."""
    if not any(counts):
        return None
    rank = 0.95 * sum(counts)
    index, below = next((i, n) for i, n in enumerate(accumulate(counts)) if n >= rank)
    low = (0, *BUCKETS)[index]
    high = BUCKETS[index]
    return low if high == math.inf else high - (high - low) * (below - rank) / counts[index]


def pod_signals(
    fleet: Sequence[Member], now: float, died_with_jobs: Collection[str] = ()
) -> tuple[PodSignals, ...]:
    return tuple(
        PodSignals(
            name=member.pod.name,
            state=member.state,
            is_restarting=member.state is PodState.STUCK
            and not member.latest
            and member.pod.name in died_with_jobs,
            age=now - member.pod.meta.created,
            has_restarted=member.pod.has_restarted,
            waited_for_node=member.waited_for_node,
            in_flight=member.slots_in_use,
            slots=member.latest.concurrency if member.latest else None,
            max_slots=member.latest.max_concurrency if member.latest else None,
            brake=member.latest.brake if member.latest else None,
            is_isolating=_is_isolating(member),
            suspect_groups=member.latest.suspect_groups if member.latest else 0,
        )
        for member in fleet
        if member.state is not PodState.LOST
    )


def _is_isolating(member: Member) -> bool:
    return member.state is PodState.WORKING and bool(member.latest and member.latest.is_isolating)


def count(
    before: Totals, access: Access, fleet: Sequence[Member], observation: Observation, target: float
) -> tuple[Totals, tuple[QueueSignals, ...]]:
    """The new totals, and the signals of each step name."""
    # A pod that is given to suspects is counted apart, so like a draining one it offers no slots.
    states = {
        pod_instance(member.pod.name): PodState.DRAINING if _is_isolating(member) else member.state
        for member in fleet
    }
    # A pod's totals are kept while it lives, or a gap in its heartbeat would count them all again.
    counters = {
        key: each for key, each in before.counters.items() if pod_instance(key[0]) in states
    }
    added = {}
    signals = []
    new_waits = []
    for name, queues in access.queues_by_name.items():
        finished = run_ms = busy_ms = in_flight = ages_ms = deferred = 0
        waits = []
        spans_ms = []
        for member in fleet:
            heartbeat = member.heartbeats.get(name)
            if heartbeat is None or (totals := heartbeat.counters) is None:
                continue
            past_ms, past = before.previous(member.pod.name, name, heartbeat)
            counters[member.pod.name, heartbeat.started_ms, name] = (heartbeat.at_ms, totals)
            spans_ms.append(max(heartbeat.at_ms - past_ms, 0))
            finished += max(totals.finished - past.finished, 0)
            run_ms += max(totals.run_ms - past.run_ms, 0)
            busy_ms += max(totals.busy_ms - past.busy_ms, 0)
            in_flight += totals.in_flight
            is_leaving = states[pod_instance(member.pod.name)] is PodState.DRAINING
            deferred += 0 if is_leaving else heartbeat.deferred
            ages_ms += max(totals.busy_ms - totals.run_ms, 0)
            if totals.waits != past.waits:
                pairs = zip_longest(totals.waits, past.waits, fillvalue=0)
                waits.append([a - b if a > b else 0 for a, b in pairs])

        readings = [observation.queues[queue] for queue in queues]
        added[name], arrived = _arrivals(readings, before.added.get(name), finished)
        new_waits += waits
        foreign, draining = _held_elsewhere(readings, states)
        orphaned = sum(reading.orphaned for reading in readings)
        active = sum(reading.active for reading in readings) - orphaned - foreign - draining
        signals.append(
            QueueSignals(
                name=name,
                waiting=sum(reading.waiting for reading in readings) + orphaned,
                upcoming=sum(reading.upcoming for reading in readings),
                oldest=max(0, *map(observation.oldest_wait, queues)),
                active=max(active - deferred, 0),
                foreign=foreign,
                paused=any(reading.paused for reading in readings),
                deferred=deferred,
                age=ages_ms / in_flight / 1000 if in_flight else 0,
                arrived=arrived,
                started=sum(map(sum, waits)),
                late=sum(_longer_than(target, each) for each in waits),
                finished=finished,
                run_time=run_ms / 1000,
                busy_time=busy_ms / 1000,
                span=fmean(spans_ms) / 1000 if spans_ms else None,
            )
        )

    histogram = before.waits
    changed_at = before.waits_at
    if any(map(any, new_waits)):
        decay = math.exp((before.waits_at - observation.at) / _WAIT_WINDOW_SECONDS)
        buckets = zip_longest([n * decay for n in before.waits], *new_waits, fillvalue=0)
        histogram = tuple(map(sum, buckets))
        changed_at = observation.at
    after = replace(before, added=added, counters=counters, waits=histogram, waits_at=changed_at)
    return after, tuple(signals)


def _arrivals(
    readings: Sequence[QueueReading], total_before: int | None, finished: int
) -> tuple[int, int]:
    """The total to compare the next reading with, and how many jobs have arrived since the last."""
    if readings[0].added is not None:
        total = sum(reading.added or 0 for reading in readings)
        return total, 0 if total_before is None else max(total - total_before, 0)
    # This transport does not count arrivals. They are the finished jobs plus the change in depth.
    depth = sum(reading.depth for reading in readings)
    arrived = finished + (0 if total_before is None else depth - total_before)
    # A job leaves its queue up to a second before a heartbeat says that it has finished. That can
    # give -100 arrivals now and 100 too many next time, so most of a shortfall is carried over.
    return depth - int(_CARRIED_SHORTFALL_FRACTION * min(arrived, 0)), max(arrived, 0)


def _longer_than(target: float, waits: Sequence[int]) -> float:
    """Waits are taken to be spread evenly within the bucket that the target falls in."""
    return sum(
        count if low >= target else count * (1 - (target - low) / (high - low))
        for count, low, high in zip(waits, (0, *BUCKETS), BUCKETS, strict=False)
        if count and high > target
    )


def _held_elsewhere(
    readings: Sequence[QueueReading], states: Mapping[str, PodState]
) -> tuple[int, int]:
    """The jobs that are held by other workers than the pool's, and by its draining pods."""
    foreign = draining = 0
    for reading in readings:
        for holder, held in reading.holders.items():
            if holder.instance not in states:
                foreign += held
            elif states[holder.instance] is PodState.DRAINING:
                draining += held
    return foreign, draining
