"""Finding one run's jobs. No store has an index of runs, so a search looks at each job's start.

The store compares only text, and gives back only the jobs that have the run's id in them. Those are
then parsed here, since the id may also be in another run's input.
"""

import json
import re
import time
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol

from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.lease_tokens import FOREIGN_HOLDER, HOLDER_REGEX, parse_holder
from durable_pools.wire.messages import read_head
from durable_pools.wire.names import pod_instance
from durable_pools.wire.payloads import PayloadBounds
from durable_pools.wire.runs import Answer, LiveStep, StepState

START_BYTES = 2048  # of each job that are searched. The engine writes the ids first.
MAX_FOUND = 500  # in each state of each queue
SEARCH_SECONDS = 10  # for all of a pool's queues


class JobState(StrEnum):
    WAITING = "waiting"
    DELAYED = "delayed"
    ACTIVE = "active"


class FoundJob(NamedTuple):
    state: JobState
    start: bytes  # of its data
    queued_ms: int = 0  # 0 if the store does not say
    place: int = 0  # if it waits. 1 is next.
    due_ms: int = 0  # if it is delayed
    lease: str = ""  # if it is active, and its lease has not run out


class Found(NamedTuple):
    jobs: list[FoundJob]
    is_whole: bool = True  # False if it stopped at MAX_FOUND, or ran out of time
    is_paused: bool = False


class Finder(Protocol):
    async def find(self, queue: str, texts: Sequence[bytes], deadline: float) -> Found:
        """The queue's jobs whose starts have any of the texts. It changes and locks nothing.

        `deadline` is by the monotonic clock. A job that is moved meanwhile may be missed.
        """


async def find_steps(finder: Finder, queues: Sequence[str], run_id: str) -> Answer:
    answer, deadline = Answer(), time.monotonic() + SEARCH_SECONDS
    for queue in queues:
        try:
            found = await finder.find(queue, spellings(run_id), deadline)
        except BrokerRefused as error:
            answer.gaps.append(f"The queue {queue} cannot be read: {error}")
            continue
        answer.steps += filter(None, (_step(each, queue, run_id, found) for each in found.jobs))
        if not found.is_whole:
            answer.gaps.append(
                f"The queue {queue} was searched only in part: a search stops after "
                f"{SEARCH_SECONDS}s, or at {MAX_FOUND} of a run's jobs in one state."
            )
    return answer


def spellings(run_id: str) -> list[bytes]:
    """How a job may have the id: as JSON with or without escapes, or in a payload that is text."""
    once = [json.dumps(run_id, ensure_ascii=is_ascii) for is_ascii in (False, True)]
    twice = [json.dumps(text, ensure_ascii=False)[1:-1] for text in once]
    return list(dict.fromkeys(text.encode(errors="backslashreplace") for text in once + twice))


def _step(job: FoundJob, queue: str, run_id: str, found: Found) -> LiveStep | None:
    head = read_head(job.start, PayloadBounds())
    if head is None or head.run_id != run_id:
        return None
    step = LiveStep(
        step=head.name,
        step_id=head.step_id,
        seq=head.seq,
        state=StepState.WAITING,
        queue=queue,
        queued_at=job.queued_ms or None,
    )
    if job.state is JobState.WAITING:
        step.place, step.is_queue_paused = job.place, found.is_paused
    elif job.state is JobState.DELAYED:
        step.state, step.until = StepState.PUT_OFF, job.due_ms
    elif not job.lease:
        step.why = "Its worker has died or gone silent. The next sweep of a worker requeues it."
    else:
        step.state = StepState.RUNNING
        step.pod = FOREIGN_HOLDER
        if ours := re.match(HOLDER_REGEX, job.lease):
            step.pod = parse_holder(ours[0]).instance.removeprefix(pod_instance(""))
    return step
