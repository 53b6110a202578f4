"""Which jobs to claim, which runner each one starts on, and when a runner should be replaced.

Each function only reads its arguments. A job is left in its queue, or left waiting, only for a
reason that is written here.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from durable_pools.queues.jobs import ClaimRequest, Job
from durable_pools.supervisor.jobs import JobTable
from durable_pools.supervisor.leases import BATCH
from durable_pools.supervisor.memory import MemoryGate
from durable_pools.supervisor.records import Entry, Isolation, Phase, RunnerState, ServedName

# Seconds.
GRACE = 1  # for a step to heed its timeout
_SUSPECT_HOLDS_UP = 0.5  # for which a suspect may keep other jobs from its runner's place
_LEAVE_TO_OTHERS = 1  # for an idle pod to take what a busy one has handed back; it may be polling

# For each name.
MAX_DEFERRED = 1000
_MAX_DEFERRED_BYTES = 32 * 2**20


@dataclass(frozen=True, slots=True)
class Capacity:
    concurrency: int  # slots for each name
    pod_cap: float = math.inf  # slots across all names
    memory: MemoryGate | None = None


class Claims(NamedTuple):
    requests: Sequence[ClaimRequest] = ()
    limit: float = 0  # the most jobs to claim from all of those queues together
    short_of_memory: bool = False  # a job is known to be waiting, and does not fit


NO_CLAIMS = Claims()
Starts = list[tuple[RunnerState, Sequence[Entry]]]


def what_to_claim(
    ready: Iterable[str],
    backlogged: Collection[str],
    table: JobTable,
    runners: Sequence[RunnerState],
    capacity: Capacity,
    now: float,
) -> Claims:
    """`ready` queues may have a job, and are served in order. `backlogged` ones do have one."""
    if table.draining or _is_pod_reserved(table, runners, now):
        return NO_CLAIMS
    # A job keeps its slot until its settlement is sent, so a store that takes no results gives
    # no more work. The call that sends a settlement claims only after it has been accepted.
    unsettled = [table.names[queue] for queue in table.leases.unsettled()]
    pod_room = capacity.pod_cap
    if pod_room < math.inf:
        pod_room -= sum(slots_by_name(table).values()) + len(unsettled)
    steps_left = sum([runner.steps_left for runner in _open(runners)])
    if steps_left <= 0:
        return NO_CLAIMS

    requests: list[ClaimRequest] = []
    limit, memory, seen = min(pod_room, steps_left), capacity.memory, set()
    running = slots_by_name(table) if memory else {}
    due = _due(table, now) if table.deferred else {}
    ask_at = table.leases.permits.ask_at
    for queue in (*due, *ready) if due else ready:
        name = table.names[queue]
        if ask_at and now < ask_at.get(queue, 0):  # a limit has no permit for it
            continue
        free = name.room(capacity.concurrency) - unsettled.count(name)
        if queue not in due:
            if table.rollout.is_active:
                free = min(free, table.rollout.room(name, now, table.store_ms(now) / 1000))
            if table.deferred and _has_deferred_enough(table, name):
                continue
        if free < 1 or name in seen:  # a name may have several queues, which share its slots
            continue
        seen.add(name)
        if queue in due or (name.batching and (memory or pod_room < math.inf)):
            # `limit` counts neither resumed jobs nor batches, so these get a call to themselves.
            spare = min(max(pod_room, 0), memory.room(name.name, running) if memory else math.inf)
            count = int(min(free, name.room(name.slots + spare), steps_left, BATCH))
            if count > 0 and not requests:
                resume = tuple(due.get(queue, ())[:count])
                request = ClaimRequest(queue, 0 if resume else count, name.limits, resume)
                return Claims([request], count)
            continue
        if limit <= 0:
            continue
        if memory and not name.is_workflow:
            room = memory.room(name.name, running)
            if not room and name.in_flight and memory.is_measuring(name.name):
                continue
            if not room:
                # Claim for no later queue either, or small steps would starve a large one. That
                # holds only if the large one has a job, so ask if we do not know.
                if queue in backlogged:
                    return Claims(requests, limit, short_of_memory=True)
                return Claims([*requests, ClaimRequest(queue, 0)], limit)
            limit = min(limit, room)
        requests.append(ClaimRequest(queue, int(free), name.limits))
    return Claims(requests, limit) if requests else NO_CLAIMS


def _due(table: JobTable, now: float) -> dict[str, list[Job]]:
    """The deferred jobs that may start again, by queue. They go before any that is still queued."""
    due: dict[str, list[Job]] = {}
    for job, entry in table.deferred.items():
        if now >= entry.resume_at:
            due.setdefault(job.queue, []).append(job)
    return due


def _has_deferred_enough(table: JobTable, name: ServedName) -> bool:
    """A step that always raises RetryAfter would otherwise bring its whole queue into memory."""
    sizes = [job.size for job, entry in table.deferred.items() if entry.name is name]
    return len(sizes) >= MAX_DEFERRED or sum(sizes) >= _MAX_DEFERRED_BYTES


def _is_pod_reserved(table: JobTable, runners: Sequence[RunnerState], now: float) -> bool:
    """Whether jobs that were claimed earlier have first call on the pod."""
    for runner in runners:
        if runner.isolation is Isolation.POD:
            return True
    # Suspects wait for an empty runner, and need not keep work from the runners that are not.
    # Nor need a batch that is being gathered.
    for entry in table.waiting:
        if entry.isolation is Isolation.POD or not (entry.isolation or entry.name.batching):
            return True
    return now < table.handed_back_at + _LEAVE_TO_OTHERS and bool(table.entries)


def where_to_start(
    table: JobTable, runners: Sequence[RunnerState], concurrency: int, now: float
) -> Starts:
    """The waiting jobs that can start now, by runner. Each batch is an item of its own."""
    available, waiting = _open(runners), table.waiting
    if not any(entry.isolation or entry.name.batching for entry in waiting):
        return _spread(waiting, available)

    # A job that needs the pod to itself starts once it is the only one that the worker holds.
    is_only_job = len(table.entries) == len(table.leases.held) == 1
    isolated = [
        x for x in waiting if x.isolation and (x.isolation is Isolation.RUNNER or is_only_job)
    ]
    empty = [runner for runner in available if not (runner.jobs or runner.overdue)]
    alone = {runner: [entry] for runner, entry in zip(empty, isolated, strict=False)}
    shared = [runner for runner in available if runner not in alone]
    single = [entry for entry in waiting if not (entry.isolation or entry.name.batching)]
    starts: Starts = [*alone.items(), *_spread(single, shared)]
    for batch in _batches(table, concurrency, now) if shared else ():
        loads = {runner: len(runner.jobs) for runner in shared}
        for runner, entries in starts:
            loads[runner] = loads.get(runner, 0) + len(entries)
        starts.append((min(shared, key=loads.__getitem__), batch))
    return starts


def _batches(table: JobTable, concurrency: int, now: float) -> Iterator[list[Entry]]:
    """The batches that are full, or have waited long enough, and that have a slot."""
    gathered: dict[ServedName, list[Entry]] = {}
    for entry in table.waiting:
        if entry.name.batching and not entry.isolation:
            gathered.setdefault(entry.name, []).append(entry)
    for name, entries in gathered.items():
        assert name.batching is not None
        size, free = name.batching.max_size, max(concurrency - len(name.batches), 0)
        for at in range(0, len(entries), size)[:free]:
            batch = entries[at : at + size]
            if len(batch) == size or table.draining or now >= min(map(_gathers_until, batch)):
                yield batch


def next_batch_at(table: JobTable, now: float) -> float:
    """When a batch that is not full will next have waited long enough."""
    times = (_gathers_until(entry) for entry in table.waiting if entry.name.batching)
    return min((at for at in times if at > now), default=math.inf)


def _gathers_until(entry: Entry) -> float:
    return entry.claimed_at + (entry.name.batching.max_wait if entry.name.batching else 0)


def _spread(entries: Sequence[Entry], runners: Sequence[RunnerState]) -> Starts:
    """Each job goes to the runner that has the fewest."""
    if len(runners) == 1 and 0 < len(entries) <= runners[0].steps_left:
        return [(runners[0], entries)]  # the usual case, without the cost of the loop below
    shares: dict[RunnerState, list[Entry]] = {runner: [] for runner in runners}
    for entry in entries:
        if with_room := [each for each in runners if len(shares[each]) < each.steps_left]:
            shares[min(with_room, key=lambda each: len(each.jobs) + len(shares[each]))].append(
                entry
            )
    return [(runner, share) for runner, share in shares.items() if share]


def _open(runners: Sequence[RunnerState]) -> list[RunnerState]:
    """The runners that can be given a job."""
    serving = Phase.SERVING
    return [r for r in runners if r.phase is serving and r.steps_left > 0 and not r.isolation]


def should_retire(
    runner: RunnerState, now: float, has_room_for_another: Callable[[], bool]
) -> bool:
    """Whether a new runner should take this one's place, while this one finishes its jobs."""
    is_held_by_suspect = (
        runner.isolation is Isolation.RUNNER and now >= runner.isolated_at + _SUSPECT_HOLDS_UP
    )
    return runner.phase is Phase.SERVING and (
        runner.steps_left <= 0
        or bool(stuck_steps(runner, now))
        or (is_held_by_suspect and has_room_for_another())
    )


def stuck_steps(runner: RunnerState, now: float) -> list[Entry]:
    """The runner's steps that have not heeded their timeouts."""
    return [entry for entry in runner.overdue.values() if now >= entry.deadline + GRACE]


def slots_by_name(table: JobTable) -> dict[str, int]:
    return {name.name: name.slots for name in table.names.values() if name.in_flight}
