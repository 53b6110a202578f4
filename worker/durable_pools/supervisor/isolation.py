"""When a pod makes room for the suspects that need it to themselves. It is pure.

blame.py says which jobs are suspects. A pod that has claimed some sets them aside, with no slot.

- If it is empty, or soon will be, it claims nothing more, and then runs one group of them.
- Otherwise it passes them over: it goes on working, and soon hands them back for another pod. Its
  heartbeat says how many pods they need, so that the autoscaler can add those.
- If newer jobs keep overtaking them, and no pod is ever empty, it makes room after all.
"""

import math
from collections import Counter
from collections.abc import Sequence

from durable_pools.supervisor.records import Entry, Isolation, RunnerState
from durable_pools.supervisor.states import JobStates

_SOON_SECONDS = 3  # a step that has run for less than this is expected to end soon
_PATIENCE_SECONDS = 30  # for which suspects may be overtaken


def waiting_for_pod(states: JobStates, now: float) -> list[Entry]:
    """The suspects that could run here if the pod were empty, oldest first."""
    due = (x for x in states.set_aside if now >= x.resume_at and not x.is_for_another_pod)
    return sorted(due, key=lambda each: each.order)


def is_taken(states: JobStates) -> bool:
    """Whether a group of suspects has the pod. Its members are then all that have slots."""
    oldest = next(iter(states.in_flight), None)
    return oldest is not None and oldest.isolation is Isolation.POD


def makes_room(states: JobStates, suspects: Sequence[Entry], now: float) -> bool:
    """Whether the pod should take no other work, so that these can have it."""
    if not suspects or is_taken(states):
        return False
    if (oldest := next(iter(states.in_flight), None)) is None:
        return True
    # Waiting for a step that is older than the suspects would stop other work for little gain.
    since = min(each.suspected_at for each in suspects)
    are_overtaken = now - since >= _PATIENCE_SECONDS and oldest.slot_taken_at > since
    return are_overtaken or now - oldest.slot_taken_at < _SOON_SECONDS


def next_group(suspects: Sequence[Entry]) -> list[Entry]:
    """The first of them, and those that may run with it."""
    first = suspects[0]
    same_queue = (each for each in suspects if each.job.queue == first.job.queue)
    alike = [each for each in same_queue if each.note.group == first.note.group]
    return alike[: first.note.group or None]


def pods_needed(suspects: Sequence[Entry]) -> int:
    sizes = Counter((each.job.queue, each.note.group) for each in suspects)
    return sum(math.ceil(count / group) if group else 1 for (_, group), count in sizes.items())


def unfit_runners(suspect: Entry, runners: Sequence[RunnerState]) -> list[RunnerState]:
    """Those that must be replaced before it runs.

    If it then runs out of memory it fails for good, so nothing that earlier steps have leaked may
    be left in the pod.
    """
    is_decisive = suspect.note.is_memory_suspect and suspect.note.group == 1
    return [each for each in runners if is_decisive and each.has_run_a_step]
