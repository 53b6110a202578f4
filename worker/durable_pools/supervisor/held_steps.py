"""Says what this worker is doing with one run's jobs. It only reads the job table."""

import json
from collections.abc import Iterator

from durable_pools.supervisor.jobs import JobTable
from durable_pools.supervisor.records import Entry, Isolation
from durable_pools.supervisor.states import DEFERRED, RUNNING
from durable_pools.wire.runs import LiveStep, StepState


def held_steps(table: JobTable, run_id: str, now: float) -> Iterator[LiveStep]:
    for entry in table.unended():
        if (head := entry.head) is None or head.run_id != run_id:
            continue
        step = LiveStep(
            step=head.name,
            step_id=head.step_id,
            seq=head.seq,
            state=StepState.WAITING,
            queue=entry.job.queue,
            why=_why(entry, now),
            queued_at=entry.job.enqueued_ms,
            pod=table.failures.pod,
            image=table.failures.image,
            progress=entry.progress and json.loads(entry.progress),
            log=list(entry.lines or ()),
        )
        if entry.state is RUNNING:
            step.state = StepState.RUNNING
            step.started_at = round(table.store_ms(entry.started_at))
        elif entry.state is DEFERRED and now < entry.resume_at:
            step.state = StepState.PUT_OFF
            step.until = entry.note.resume_ms or round(table.store_ms(entry.resume_at))
        yield step


def _why(entry: Entry, now: float) -> str | None:
    if entry.runner and entry.ticket in entry.runner.overdue:
        return "It has timed out, and its code has not stopped yet."
    if entry.runner:
        return (
            "It has been cancelled, and its code has not stopped yet." if entry.cancelled else None
        )
    if entry.state is DEFERRED and now < entry.resume_at:
        is_own = bool(entry.note.resume_ms)
        return "It raised RetryAfter." if is_own else "A RetryAfter has paused one of its limits."
    if entry.isolation:
        place = "pod" if entry.isolation is Isolation.POD else "runner"
        return f"It is suspected of a crash, and waits for a {place} of its own."
    if entry.state is DEFERRED:
        limits = " and ".join(limit.name for limit in entry.name.limits)
        permit = f" and a permit from {limits}" if limits else ""
        return f"It is to run again, and waits for a slot{permit}."
    return "Its batch is still filling." if entry.name.batching else "It waits for a runner."
