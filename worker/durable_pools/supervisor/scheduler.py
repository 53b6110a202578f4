"""Which jobs to claim, which runner each one starts on, and when a runner should be replaced.

Each function only reads its arguments. A job is left in its queue, or left waiting, only for a
reason that is written here.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from durable_pools.queues.jobs import ClaimRequest
from durable_pools.supervisor.jobs import JobTable
from durable_pools.supervisor.memory import MemoryGate
from durable_pools.supervisor.records import Entry, Isolation, Phase, RunnerState

# Seconds.
GRACE = 1  # for a step to heed its timeout
_SUSPECT_HOLDS_UP = 0.5  # for which a suspect may keep other jobs from its runner's place
_LEAVE_TO_OTHERS = 1  # for an idle pod to take what a busy one has handed back; it may be polling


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
    limit = min(
        capacity.pod_cap - len(table.entries) - len(unsettled),
        sum([runner.steps_left for runner in _open(runners)]),
    )
    if limit <= 0:
        return NO_CLAIMS

    requests: list[ClaimRequest] = []
    memory, seen = capacity.memory, set()
    running = in_flight_by_name(table) if memory else {}
    for queue in ready:
        name = table.names[queue]
        free = capacity.concurrency - len(name.in_flight) - unsettled.count(name)
        if table.rollout.is_active:
            free = int(min(free, table.rollout.room(name, now, table.store_ms(now) / 1000)))
        if free <= 0 or name in seen:  # a name may have several queues, which share its slots
            continue
        seen.add(name)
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
        requests.append(ClaimRequest(queue, free))
    return Claims(requests, limit)


def _is_pod_reserved(table: JobTable, runners: Sequence[RunnerState], now: float) -> bool:
    """Whether jobs that were claimed earlier have first call on the pod."""
    for runner in runners:
        if runner.isolation is Isolation.POD:
            return True
    # Suspects wait for an empty runner, and need not keep work from the runners that are not.
    if table.waiting and any(entry.isolation is not Isolation.RUNNER for entry in table.waiting):
        return True
    return now < table.handed_back_at + _LEAVE_TO_OTHERS and bool(table.entries)


def where_to_start(
    table: JobTable, runners: Sequence[RunnerState]
) -> list[tuple[RunnerState, Sequence[Entry]]]:
    """The waiting jobs that can start now, by runner."""
    available, waiting = _open(runners), table.waiting
    isolated = [entry for entry in waiting if entry.isolation]
    if not isolated:
        return _spread(waiting, available)

    # A job that needs the pod to itself starts once it is the only one that the worker holds.
    is_only_job = len(table.entries) == len(table.leases.held) == 1
    isolated = [entry for entry in isolated if entry.isolation is Isolation.RUNNER or is_only_job]
    empty = [runner for runner in available if not (runner.jobs or runner.overdue)]
    alone = {runner: [entry] for runner, entry in zip(empty, isolated, strict=False)}
    shared = [runner for runner in available if runner not in alone]
    return [*alone.items(), *_spread([entry for entry in waiting if not entry.isolation], shared)]


def _spread(
    entries: Sequence[Entry], runners: Sequence[RunnerState]
) -> list[tuple[RunnerState, Sequence[Entry]]]:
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


def in_flight_by_name(table: JobTable) -> dict[str, int]:
    return {name.name: len(name.in_flight) for name in table.names.values() if name.in_flight}
