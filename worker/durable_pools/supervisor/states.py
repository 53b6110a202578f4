"""The state of each job in this worker, and the one place where it changes.

    CLAIMED --> WAITING --> RUNNING --> ENDED
       |        ^  |  ^      |   |
       |        |  v  +------+   |   its runner died
       +-----> DEFERRED <--------+   it must wait for its time, for new permits or for an empty pod

A job can also end in any other state. It has a slot while it is WAITING or RUNNING. Its lease is
another matter, which lasts beyond ENDED until the store has answered: see leases.py.
"""

from durable_pools.queues.jobs import Job
from durable_pools.supervisor.records import Entry, Isolation, RunnerState, State

CLAIMED, WAITING, RUNNING, DEFERRED, ENDED = State

_MAY_FOLLOW = {
    CLAIMED: (WAITING, DEFERRED, ENDED),
    WAITING: (RUNNING, DEFERRED, ENDED),
    RUNNING: (ENDED, WAITING, DEFERRED),
    DEFERRED: (WAITING, ENDED),
    ENDED: (),
}


class JobStates:
    """Keeps every index of jobs in step with their states: its own, a name's and a runner's.

    A dict whose values are None is a set that keeps its order.
    """

    def __init__(self) -> None:
        self.in_flight: dict[Entry, None] = {}  # those with a slot, oldest first
        self.waiting: dict[Entry, None] = {}  # in the order in which they should start
        self.deferred: dict[Job, Entry] = {}
        self.set_aside: dict[Entry, None] = {}  # the deferred jobs that need the pod to themselves

    def move(self, entry: Entry, to: State, now: float, runner: RunnerState | None = None) -> None:
        """`runner` is where a job that becomes RUNNING runs."""
        before, name = entry.state, entry.name
        if to not in _MAY_FOLLOW[before]:
            raise AssertionError(f"job {entry.job.label} cannot go from {before.name} to {to.name}")
        entry.state = to

        if before is RUNNING:
            _leave_runner(entry)
        elif before is WAITING:
            del self.waiting[entry]
            if kind := entry.gathers_as:
                name.gathering[kind] -= 1
                if not name.gathering[kind]:
                    del name.gathering[kind]
        elif before is DEFERRED:
            del self.deferred[entry.job]
            self.set_aside.pop(entry, None)

        if to is RUNNING:
            assert runner is not None
            entry.runner = runner
            entry.started_at = now
            runner.jobs[entry.ticket] = entry
        elif to is WAITING and before is RUNNING:  # it keeps its slot, and goes before all others
            self.waiting = {entry: None, **self.waiting}
        elif to is WAITING:
            self.waiting[entry] = self.in_flight[entry] = name.in_flight[entry] = None
            entry.slot_taken_at = entry.started_at = now
            if name.batching:
                entry.gathers_as = entry.batch_kind
                name.gathering[entry.gathers_as] += 1
            entry.slots_in_use = name.slots
        elif before is RUNNING or before is WAITING:
            del self.in_flight[entry], name.in_flight[entry]
        if to is DEFERRED:
            self.deferred[entry.job] = entry
            if entry.isolation is Isolation.POD:
                self.set_aside[entry] = None


def _leave_runner(entry: Entry) -> None:
    runner = entry.runner
    assert runner is not None
    del runner.jobs[entry.ticket]
    if runner.overdue:
        runner.overdue.pop(entry.ticket, None)
    if not runner.jobs:
        runner.isolation = Isolation.NONE
    if entry.batch is not None:
        entry.name.leave_batch(entry.batch)
    entry.runner = None
