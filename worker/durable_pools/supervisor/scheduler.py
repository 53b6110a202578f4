"""Which jobs to claim, which runner each one starts on, and when a runner should be replaced.

Each function only reads its arguments. A job is left in its queue, or left waiting, only for a
reason that is written here.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from durable_pools.queues.jobs import ClaimRequest, PeekRequest, QueueRequest, ResumeRequest
from durable_pools.supervisor import isolation
from durable_pools.supervisor.jobs import JobTable
from durable_pools.supervisor.leases import MAX_JOBS_IN_A_CALL
from durable_pools.supervisor.memory import MemoryGate
from durable_pools.supervisor.records import Entry, Isolation, Phase, RunnerState, ServedName
from durable_pools.supervisor.transitions import MAX_FILL_SECONDS
from durable_pools.wire.batches import MAX_BATCH_SIZE

GRACE_SECONDS = 1  # for a step to stop after its timeout
# The suspects of a crash have a runner to themselves. After this long, another runner is started
# for the other jobs.
_SUSPECT_BLOCKS_SECONDS = 0.5
# A busy pod that has handed jobs back for want of a runner claims none for this long, so that an
# idle pod gets them even if it only polls.
_LEAVE_TO_OTHERS_SECONDS = 1
_ASK_EARLY_SECONDS = 0.6  # see `Entry.asks_early`

# For each name.
MAX_DEFERRED = 1000
_MAX_DEFERRED_BYTES = 32 * 2**20


@dataclass(frozen=True, slots=True)
class Capacity:
    concurrency: int  # slots for each name
    pod_cap: float = math.inf  # slots across all names
    memory: MemoryGate | None = None


class Claims(NamedTuple):
    requests: Sequence[QueueRequest] = ()
    max_jobs: float = 0  # the most jobs to claim from all of those queues together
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
    steps_left = _steps_left(runners)
    if table.states.waiting:
        if all_can_start(table, runners):
            steps_left -= len(table.states.waiting)
        elif _has_job_without_runner(table):
            return NO_CLAIMS
    if steps_left <= 0 or _has_stopped_claiming(table, now):
        return NO_CLAIMS
    due: dict[str, list[Entry]] = {}
    if table.states.deferred:
        suspects = isolation.waiting_for_pod(table.states, now)
        if isolation.makes_room(table.states, suspects, now):
            return _for_suspects(suspects, ready, table, runners, capacity, now)
        due = _due(table, now)
    # A job counts against the slots until its settlement is sent. So if the store refuses results,
    # the worker stops claiming. One call can settle and claim, since the store settles first.
    unsettled = [table.names[queue] for queue in table.leases.unsettled()]
    pod_room = capacity.pod_cap
    if pod_room < math.inf:
        pod_room -= sum(slots_by_name(table).values()) + len(unsettled)

    requests: list[QueueRequest] = []
    max_jobs = min(pod_room, steps_left)
    memory = capacity.memory
    seen = set()
    running = slots_by_name(table) if memory else {}
    for queue in (*due, *ready) if due else ready:
        name = table.names[queue]
        if name in seen:  # a name may have several queues, which share its slots
            continue
        if again := due.get(queue):
            kind = again[0].batch_kind
            free = 0 if _is_limited(table, queue, now) else name.room(capacity.concurrency, kind)
        else:
            kind = None
            free = name.room(capacity.concurrency) - unsettled.count(name)
            free = min(free, _allowed(table, queue, now))
        if free < 1:
            continue
        seen.add(name)
        if again or (name.batching and (memory or pod_room < math.inf)):
            # `max_jobs` counts neither resumed jobs nor batches, so these get a call to themselves.
            spare = min(max(pod_room, 0), memory.room(name.name, running) if memory else math.inf)
            count = int(min(free, name.room(name.slots + spare, kind), steps_left))
            if count > 0 and not requests:
                if again:
                    return _resume(again, count)
                count = min(count, MAX_JOBS_IN_A_CALL)
                return Claims([ClaimRequest(queue, count, name.limits)], count)
            continue
        if max_jobs <= 0:
            continue
        if memory and not name.is_workflow:
            room = memory.room(name.name, running)
            if not room and name.in_flight and memory.is_measuring(name.name):
                continue
            if not room:
                # Claim for no later queue either, or small steps would starve a large one. That
                # matters only if the large one has a job waiting, so peek if that is not known.
                if queue in backlogged:
                    return Claims(requests, max_jobs, short_of_memory=True)
                return Claims([*requests, PeekRequest(queue)], max_jobs)
            max_jobs = min(max_jobs, room)
        requests.append(ClaimRequest(queue, int(free), name.limits))
    return Claims(requests, max_jobs) if requests else NO_CLAIMS


def all_can_start(table: JobTable, runners: Sequence[RunnerState]) -> bool:
    """Whether every waiting job is an ordinary one, which a runner is ready to take.

    Such jobs do not stop claims, so the worker can call the store before it starts them.
    """
    waiting = table.states.waiting
    for entry in waiting:
        if entry.isolation or entry.name.batching or entry.job.permits:
            return False
    return not table.leases.unstored and len(waiting) <= _steps_left(runners)


def _has_job_without_runner(table: JobTable) -> bool:
    """Whether a job that was claimed earlier still needs a runner.

    Two kinds of waiting job do not count: the suspect of a crash, which waits for an empty runner
    while the others can work, and a member of a batch that is still filling.
    """
    return not all(each.isolation or each.name.batching for each in table.states.waiting)


def _has_stopped_claiming(table: JobTable, now: float) -> bool:
    if table.draining or isolation.is_taken(table.states):
        return True
    return now < table.handed_back_at + _LEAVE_TO_OTHERS_SECONDS and bool(table.states.in_flight)


def _is_limited(table: JobTable, queue: str, now: float) -> bool:
    """Whether a limit has lately had no permit for the queue."""
    return now < table.leases.permits.ask_at.get(queue, 0)


def _allowed(table: JobTable, queue: str, now: float) -> float:
    """The most new jobs that the worker may take from the queue, if it has the slots."""
    name = table.names[queue]
    if _is_limited(table, queue, now):
        return 0
    if table.states.deferred and _has_deferred_enough(table, name):
        return 0
    if now < table.left_until.get(queue, -math.inf):
        return 0
    if table.rollout.is_active:
        return table.rollout.room(name, now, table.store_ms(now) / 1000)
    return math.inf


def _due(table: JobTable, now: float) -> dict[str, list[Entry]]:
    """The deferred jobs that may start again, by queue. They go before any that is still queued."""
    due: dict[str, list[Entry]] = {}
    for job, entry in table.states.deferred.items():
        lead = _ASK_EARLY_SECONDS if entry.name.limits and entry.asks_early else 0
        is_for_here = entry.isolation is not Isolation.POD and not entry.is_for_another_pod
        if is_for_here and now >= entry.resume_at - lead:
            due.setdefault(job.queue, []).append(entry)
    for entries in due.values():
        entries.sort(key=lambda each: (now < each.resume_at, each.order))
    return due


def _resume(entries: Sequence[Entry], count: int) -> Claims:
    """For the first, and for those after it that could share its batch."""
    first = entries[0]
    kind = first.batch_kind
    alike = [each.job for each in entries if not first.name.batching or each.batch_kind == kind]
    jobs = tuple(alike[: min(count, MAX_BATCH_SIZE)])
    return Claims([ResumeRequest(first.job.queue, jobs, first.name.limits)], len(jobs))


def _for_suspects(
    suspects: Sequence[Entry],
    ready: Iterable[str],
    table: JobTable,
    runners: Sequence[RunnerState],
    capacity: Capacity,
    now: float,
) -> Claims:
    """The pod is making room. Once it is empty, one group of one queue's suspects gets slots."""
    first = suspects[0]
    queue, name = first.job.queue, first.name
    if table.states.in_flight or isolation.unfit_runners(first, runners):
        return NO_CLAIMS
    group = isolation.next_group(suspects)
    room = name.room(min(capacity.concurrency, capacity.pod_cap), first.batch_kind)
    room = min(room, first.note.group or room)
    may_have_more = queue == table.gathers_suspects_from and queue in ready
    if may_have_more and (more := int(min(room - len(group), _allowed(table, queue, now)))) > 0:
        return Claims([ClaimRequest(queue, more, name.limits)], more)
    return NO_CLAIMS if _is_limited(table, queue, now) else _resume(group, int(room))


def _has_deferred_enough(table: JobTable, name: ServedName) -> bool:
    """A step that always raises RetryAfter would otherwise bring its whole queue into memory."""
    sizes = [job.size for job, entry in table.states.deferred.items() if entry.name is name]
    return len(sizes) >= MAX_DEFERRED or sum(sizes) >= _MAX_DEFERRED_BYTES


def where_to_start(
    table: JobTable,
    runners: Sequence[RunnerState],
    capacity: Capacity,
    now: float,
    ready: Iterable[str] = (),
) -> Starts:
    """The waiting jobs that can start now, by runner. Each batch is an item of its own.

    A batch that is not full waits for the jobs that are about to be claimed from `ready` queues.
    """
    available = _open(runners)
    leases = table.leases
    waiting = list(table.states.waiting)
    if isolation.is_taken(table.states):
        # They wait until the store has every note and every result, which their crash would lose.
        is_alone = len(leases.held) == len(table.unended()) and not leases.with_new_notes()
        return _together(available[0], waiting) if available and is_alone else []
    if leases.unstored:  # but a suspect keeps an empty runner meanwhile
        waiting = [each for each in waiting if each.isolation or each.job not in leases.unstored]
    if not any(entry.isolation or entry.name.batching for entry in waiting):
        return _spread(waiting, available)

    starts: Starts = []
    shared = []
    suspects = [entry for entry in waiting if entry.isolation]
    for runner in available:
        if suspects and not runner.jobs:
            group = _for_one_runner(suspects)
            suspects = [each for each in suspects if each not in group]
            if not any(each.job in leases.unstored for each in group):
                starts += _together(runner, group)
        else:
            shared.append(runner)
    others = [entry for entry in waiting if not entry.isolation]
    starts += _spread([entry for entry in others if not entry.name.batching], shared)
    filling = _filling(table, ready, now)
    for batch in _batches(table, others, filling, capacity, now) if shared else ():
        loads = {runner: len(runner.jobs) for runner in shared}
        for runner, entries in starts:
            loads[runner] = loads.get(runner, 0) + len(entries)
        starts.append((min(shared, key=loads.__getitem__), batch))
    return starts


def _for_one_runner(suspects: Sequence[Entry]) -> dict[Entry, None]:
    """The next group. It cuts no batch in two, which would take one slot more than it was given."""
    most = suspects[0].note.group
    alike = [each for each in suspects if each.note.group == most]
    batches = {batch[0]: batch for _, batch in _in_batches(alike)}
    group: dict[Entry, None] = {}
    for entry in alike:
        members = batches.get(entry, ()) if entry.name.batching else [entry]
        if len(group) + len(members) <= most:
            group |= dict.fromkeys(members)
    return group


def _together(runner: RunnerState, group: Collection[Entry]) -> Starts:
    single = [each for each in group if not each.name.batching]
    starts: Starts = [(runner, single)] if single else []
    return starts + [(runner, batch) for _, batch in _in_batches(group)]


def _in_batches(entries: Iterable[Entry]) -> Iterator[tuple[int, list[Entry]]]:
    """Each batch that these can form, with the size at which it would be full."""
    gathered: dict[tuple[ServedName, tuple[int, int]], list[Entry]] = {}
    for entry in entries:
        if entry.gathers_as:
            gathered.setdefault((entry.name, entry.gathers_as), []).append(entry)
    for (_, (size, _)), alike in gathered.items():
        for at in range(0, len(alike), size):
            yield size, alike[at : at + size]


def _filling(table: JobTable, ready: Iterable[str], now: float) -> set[ServedName]:
    """The names whose batches may get more members from the next claim."""
    if (
        table.states.set_aside
        or _has_job_without_runner(table)
        or _has_stopped_claiming(table, now)
    ):
        return set()
    gathering = (queue for queue in ready if table.names[queue].gathering)
    return {table.names[queue] for queue in gathering if _allowed(table, queue, now) >= 1}


def _batches(
    table: JobTable,
    waiting: Sequence[Entry],
    filling: Collection[ServedName],
    capacity: Capacity,
    now: float,
) -> Iterator[list[Entry]]:
    """The batches that are full, or have waited long enough, and that have a slot.

    One may lack a slot if its members were claimed for a batch that has since started without them.
    """
    started: dict[ServedName, int] = {}
    pod_room = capacity.pod_cap
    if pod_room < math.inf:
        names = set(table.names.values())
        pod_room -= sum(len(each.batches if each.batching else each.in_flight) for each in names)
        pod_room -= len([x for x in _in_batches(table.states.waiting) if x[1][0].isolation])
    for size, batch in _in_batches(waiting):
        first = batch[0]
        name = first.name
        is_part = bool(first.note.part or first.note.group)  # which no new job could join
        # It cannot grow once it has all the permits of a limit, and would only keep them idle.
        size = min([size, *(limit.concurrency for limit in name.limits if limit.concurrency)])
        is_complete = len(batch) >= size or is_part or table.draining
        extra = MAX_FILL_SECONDS if name in filling else 0
        is_due = is_complete or now >= min(map(_gathers_until, batch)) + extra
        has_slot = len(name.batches) + started.get(name, 0) < capacity.concurrency
        if is_due and has_slot and sum(started.values()) < pod_room:
            started[name] = started.get(name, 0) + 1
            yield batch


def next_batch_at(table: JobTable, now: float) -> float:
    """When a batch that is not full will next have waited long enough."""
    times = (_gathers_until(entry) for entry in table.states.waiting if entry.name.batching)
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


def _steps_left(runners: Sequence[RunnerState]) -> float:
    return sum([runner.steps_left for runner in _open(runners)])


def should_retire(
    runner: RunnerState, now: float, has_room_for_another: Callable[[], bool]
) -> bool:
    """Whether a new runner should take this one's place, while this one finishes its jobs."""
    is_held_by_suspect = (
        runner.isolation is Isolation.RUNNER and now >= runner.isolated_at + _SUSPECT_BLOCKS_SECONDS
    )
    return runner.phase is Phase.SERVING and (
        runner.steps_left <= 0
        or bool(stuck_steps(runner, now))
        or (is_held_by_suspect and has_room_for_another())
    )


def runners_in_the_way(
    table: JobTable,
    runners: Sequence[RunnerState],
    now: float,
    has_room_for_another: Callable[[], bool],
) -> list[RunnerState]:
    """Those that must be replaced, so that suspects can have a new runner."""
    states = table.states
    if not states.in_flight and (suspects := isolation.waiting_for_pod(states, now)):
        return isolation.unfit_runners(suspects[0], runners)
    if not any(each.isolation is Isolation.RUNNER for each in states.waiting):
        return []
    active = [each for each in runners if each.phase is not Phase.RETIRED]
    if (
        active
        and all(each.jobs and not each.isolation for each in active)
        and has_room_for_another()
    ):
        return [min(active, key=lambda each: len(each.jobs))]
    return []


def stuck_steps(runner: RunnerState, now: float) -> list[Entry]:
    """The runner's steps that have not stopped after their timeouts."""
    return [runner.jobs[x] for x, since in runner.overdue.items() if now >= since + GRACE_SECONDS]


def slots_by_name(table: JobTable) -> dict[str, int]:
    return {name.name: name.slots for name in table.names.values() if name.in_flight}
