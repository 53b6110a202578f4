"""The settlements that the supervisor writes itself, in the place of a step's own result."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from durable_pools.logs import about
from durable_pools.queues.jobs import Action, Job, Message, Settlement
from durable_pools.supervisor.records import Entry
from durable_pools.wire.messages import Json, Kind, failure, worker_failure
from durable_pools.wire.payloads import PayloadBounds, dumps

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Rules:
    """What the job table needs to know of the settings, the transport and the engine."""

    bounds: PayloadBounds
    max_stalls: int
    stalled_too_often: str  # the engine's own words for a job that is past `max_stalls`
    address: Callable[[Job, Kind, bytes], Message]  # finds the queue for a job's reply
    max_retry_after: float = 3600

    def failed_result(self, entry: Entry, error: Json) -> Settlement:
        return Settlement(Action.COMPLETE, entry.job, self._failure(entry, error))

    def failed_job(self, entry: Entry, reason: str, retryable: bool) -> Settlement:
        """The job is kept as failed, and the engine gets a failure if the job's ids can be read."""
        log.error("job %s failed: %s", entry.job.label, reason, extra=about(entry.head))
        reply = self._failure(entry, worker_failure(reason, retryable))
        return Settlement(Action.FAIL, entry.job, reply, reason)

    def _failure(self, entry: Entry, error: Json) -> Message | None:
        if (head := entry.head) is None:
            return None
        kind = Kind.DECISION if head.step_id is None else Kind.RESULT
        return self.address(entry.job, kind, dumps(failure(head, error)))
