"""Answers for a job that the store has lost while this worker held it.

A restart or a failover can lose the store's last writes, and the engine never sends a job twice. So
the step goes on, and its answer is sent with no job to settle.

A job that has gone may also have been finished, and must then get no second answer. Only two things
can have finished it: a settlement of ours whose reply never came, or another worker, once our lease
had run out. If neither can have happened, it was lost. If one can, it counts as lost only if the
store has restarted or failed over since the claim, and then only a success is sent after a
settlement of ours. The engine ignores a second success, but takes a second failure for that of the
step's next attempt.
"""

import logging
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import Any

import msgspec

from durable_pools.queues.checkpoints import CheckpointRequests
from durable_pools.queues.errors import BrokerError
from durable_pools.queues.jobs import (
    ExchangeResult,
    Job,
    LeaseOutcome,
    LimitUpdates,
    Message,
    QueueRequest,
    RenewResult,
    Settlement,
)
from durable_pools.queues.protocols import Queue
from durable_pools.wire.messages import Kind

log = logging.getLogger(__name__)


class _Fields(msgspec.Struct, rename="camel"):
    """All that is read here of a task, an envelope or an answer."""

    run_id: Any = None
    status: Any = None
    payload: msgspec.Raw = msgspec.Raw()


class KeepingLostJobs:
    """Implements Queue around another. To its caller, a lost job's lease still holds."""

    def __init__(
        self,
        queue: Queue,
        server_id: Callable[[], Awaitable[str]],
        held: Callable[[], Collection[Job]],
    ) -> None:
        """`held` gives all of the worker's jobs, since a renewal may be of only some."""
        self._held = held
        self._queue = queue
        self._ask_server_id = server_id
        self._server_id: str | None = None
        self._leases_end_at = 0.0
        self._settling: Sequence[Settlement] = ()  # in the call that is under way
        self._overtaking: list[list[Settlement]] = []  # for each renewal that is under way
        # Each of these holds only jobs that the worker still has.
        self._lost: set[Job] = set()
        self._in_doubt: set[Job] = set()  # we or another worker may have finished these
        self._before_restart: set[Job] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._queue, name)

    async def release_unknown(self, held: Iterable[Job]) -> int:
        """It is called on each new connection, before anything is claimed or settled."""
        held = list(held)
        await self._look_for_restart(held)
        return await self._queue.release_unknown(held)

    async def renew(
        self, jobs: Sequence[Job], checkpoints: CheckpointRequests | None = None
    ) -> RenewResult:
        held = self._held()
        leases_end_at = time.monotonic() + self._queue.options.lease
        is_of_all = len(jobs) == len(held)
        for each in (self._lost, self._in_doubt, self._before_restart):
            each.difference_update([job for job in each if job not in held])
        settled = [*self._settling]  # each settlement that may overtake this renewal
        self._overtaking.append(settled)
        try:
            reply = await self._renew(jobs, checkpoints, settled)
        finally:
            self._overtaking = [each for each in self._overtaking if each is not settled]
        if is_of_all:
            self._leases_end_at = leases_end_at
        return reply

    async def _renew(
        self,
        jobs: Sequence[Job],
        checkpoints: CheckpointRequests | None,
        settled: Sequence[Settlement],
    ) -> RenewResult:
        reply = await self._queue.renew(jobs, checkpoints)
        had_run_out = time.monotonic() >= self._leases_end_at
        if had_run_out and LeaseOutcome.GONE in reply.outcomes:
            await self._look_for_restart(list(self._held()))
        settling = {each.job for each in settled} | self._in_doubt
        for at, (job, outcome) in enumerate(zip(jobs, reply.outcomes, strict=True)):
            if outcome not in (LeaseOutcome.GONE, LeaseOutcome.TAKEN) or job in settling:
                continue
            is_lost = job in self._lost or job in self._before_restart or not had_run_out
            if is_lost and outcome is LeaseOutcome.GONE:
                self._lose(job)
                reply.outcomes[at] = LeaseOutcome.DONE
            else:
                self._in_doubt.add(job)
        return reply

    async def exchange(
        self,
        settlements: Sequence[Settlement],
        requests: Sequence[QueueRequest],
        max_jobs: int,
        messages: Sequence[Message] = (),
        updates: LimitUpdates | None = None,
    ) -> ExchangeResult:
        answers = self._answers(settlements) if self._lost else {}
        self._settling = settlements
        for settled in self._overtaking:
            settled += settlements
        try:
            messages = [*messages, *answers.values()] if answers else messages
            reply = await self._queue.exchange(settlements, requests, max_jobs, messages, updates)
        except BrokerError:
            self._in_doubt.update(each.job for each in settlements)
            raise
        finally:
            self._settling = ()
        if LeaseOutcome.GONE in reply.outcomes:
            for at, each in enumerate(settlements):
                if reply.outcomes[at] is LeaseOutcome.GONE:
                    reply.outcomes[at] = self._outcome(each, answers.get(each.job), reply.errors)
        return reply

    def _answers(self, settlements: Sequence[Settlement]) -> dict[Job, Message]:
        lost = (each for each in settlements if each.job in self._lost)
        return {each.job: answer for each in lost if (answer := self._answer(each))}

    def _answer(self, settlement: Settlement) -> Message | None:
        """A job that was to be handed back is queued again instead."""
        job = settlement.job
        message = settlement.message
        if job in self._in_doubt:
            return message if message and _read(message.payload).status == "completed" else None
        if message:
            return message
        task = _read(job.data)
        payload = bytes(task.payload) if task.run_id is None else job.data
        return Message(Kind.TASK, job.queue, payload) if payload else None

    def _outcome(
        self, settlement: Settlement, sent: Message | None, errors: Sequence[str]
    ) -> LeaseOutcome:
        """For a settlement that found no job. After REFUSED, the caller gives it to us again."""
        job = settlement.job
        if sent:
            is_refused = any(error.startswith(f"{sent.queue} ") for error in errors)
            return LeaseOutcome.REFUSED if is_refused else LeaseOutcome.DONE
        is_certain = job not in self._in_doubt and time.monotonic() < self._leases_end_at
        is_lost = is_certain or job in self._lost or job in self._before_restart
        if is_lost and self._answer(settlement):
            self._lose(job)
            return LeaseOutcome.REFUSED
        return LeaseOutcome.GONE

    def _lose(self, job: Job) -> None:
        if job not in self._lost:
            self._lost.add(job)
            server = self._queue.server
            log.warning("%s has lost job %s, which will be answered even so", server, job.label)

    async def _look_for_restart(self, held: Sequence[Job]) -> None:
        server_id = await self._ask_server_id()
        if self._server_id not in (None, server_id):
            self._before_restart.update(held)
        self._server_id = server_id


def _read(data: bytes) -> _Fields:
    try:
        return msgspec.json.decode(data, type=_Fields)
    except (ValueError, RecursionError):
        return _Fields()
