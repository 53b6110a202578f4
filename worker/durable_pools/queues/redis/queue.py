"""Implements Queue on Redis. Each call runs one Lua script."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, ClassVar, TypeVar

from msgspec import Struct

from durable_pools.queues.checkpoints import CheckpointRequests
from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.jobs import (
    DEFAULT_MAX_STALLS,
    Action,
    ClaimRequest,
    ExchangeResult,
    Job,
    LeaseOutcome,
    LimitUpdates,
    Message,
    PeekRequest,
    QueueRequest,
    RenewResult,
    Settlement,
    SweepResult,
)
from durable_pools.queues.lease_tokens import LeaseTokens, holder_prefix
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.readings import Holder
from durable_pools.queues.redis.acl_check import require_rights
from durable_pools.queues.redis.connection import Argument, RedisConnection
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.eviction import require_no_eviction
from durable_pools.queues.redis.limits import requests as limit_requests
from durable_pools.queues.redis.scripts import TransportLua, queue_script
from durable_pools.wire.messages import HEAD_BYTES, now_ms
from durable_pools.wire.payloads import dumps

T = TypeVar("T")

_OUTCOMES = {outcome.encode(): outcome for outcome in LeaseOutcome}
_JOB_FIELDS = 7  # of each job in a reply: see `hand_over` in header.lua
# A script passes a whole batch of jobs to one command, whose arguments must fit on Lua's stack.
_MAX_BATCH = 500
_SLOW_REPLY_SECONDS = 0.1  # after this, a renewal also covers the claims of an unanswered exchange
_CLOCK_TOLERANCE_MS = 50  # a smaller change in the server's clock offset is taken for noise
_destination = attrgetter("queue", "kind", "priority")


class _PendingClaim(Struct):
    """An exchange that may have claimed jobs, and whose reply has not yet arrived."""

    lease_prefix: str
    requests: Sequence[QueueRequest]
    sent_at: float


class RedisQueue(ABC):
    """A transport supplies its Lua files, and a way to wait for a job."""

    server = Endpoint.product
    lua: ClassVar[TransportLua]
    recheck_every: ClassVar[float]

    def __init__(self, endpoint: Endpoint, queues: Sequence[str], options: LeaseOptions) -> None:
        self.queues = queues
        self.options = options
        self.max_stalls = DEFAULT_MAX_STALLS if options.max_stalls is None else options.max_stalls
        # Each connects only once it is used.
        self._connection = RedisConnection(endpoint, options.timeout)
        self._renewing = RedisConnection(endpoint, options.timeout)
        self._sending = RedisConnection(endpoint, options.timeout, ping_if_idle=True)
        self._tokens = LeaseTokens(options.instance)
        self._has_rights = False
        self._pending_claim: _PendingClaim | None = None
        self._clock_offset_ms = 0  # how far the server's clock is ahead of ours
        # The arguments of header.lua that never change.
        self._settings = [
            b"%d" % options.lease_ms,
            b"%d" % self.max_stalls,
            b"%d" % options.peer_stall_threshold_ms,
            b"%d" % options.max_bytes,
            b"%d" % HEAD_BYTES,
        ]
        self._fair_by = dumps(dict(options.fair_by)) if options.fair_by else b""

    @property
    @abstractmethod
    def stalled_too_often(self) -> str: ...

    @abstractmethod
    async def wait(self, queues: Sequence[str]) -> Collection[str]: ...

    @abstractmethod
    async def interrupt_wait(self) -> None: ...

    @abstractmethod
    async def return_wakeups(self, queues: Iterable[str]) -> None: ...

    async def check_access(self) -> None:
        """Checks only until it has passed once, so that no later reconnection is held up."""
        if not self._has_rights:
            await require_rights(self._connection, self.options.rights, self.options.instance)
            await require_no_eviction(self._connection)
            self._has_rights = True

    async def send(self, messages: Iterable[Message]) -> None:
        arguments: list[Argument] = []
        for (queue, kind, priority), alike in groupby(messages, _destination):
            for payloads in _in_batches([message.payload for message in alike]):
                arguments += (queue, kind, "" if priority is None else priority)
                arguments += (len(payloads), *payloads)
        await self._run(self._sending, "send.lua", arguments)

    async def exchange(
        self,
        settlements: Sequence[Settlement],
        requests: Sequence[QueueRequest],
        max_jobs: int,
        messages: Sequence[Message] = (),
        updates: LimitUpdates | None = None,
    ) -> ExchangeResult:
        arguments: list[Argument] = []
        _add_messages(arguments, messages)
        order = _add_settlements(arguments, settlements)
        arguments.append(max_jobs)
        has_limits = updates is not None
        for request in requests:
            if type(request) is ClaimRequest:
                arguments += (request.queue, request.count)
                has_limits = has_limits or bool(request.limits)
            elif type(request) is PeekRequest:
                arguments += (request.queue, 0)
            else:
                has_limits = True
        scope = self.options.limit_scope
        limits = limit_requests.for_exchange(scope, requests, updates) if has_limits else b""

        lease_prefix = self._tokens.next_call_prefix()
        self._pending_claim = _PendingClaim(lease_prefix, requests, time.monotonic())
        try:
            now, errors, reply = await self._run(
                self._connection, "exchange.lua", arguments, self._fair_by, limits, lease_prefix
            )
        finally:
            self._pending_claim = None

        unsettled, fields, empty, unsorted, marked, *of_limits = reply
        outcomes = [LeaseOutcome.DONE] * len(settlements)
        for at in range(0, len(unsettled), 2):
            outcomes[order[unsettled[at] - 1]] = _OUTCOMES[unsettled[at + 1]]
        seconds_until_due = {
            empty[at].decode(): (due - now) / 1000 if (due := empty[at + 1]) else math.inf
            for at in range(0, len(empty), 2)
        }
        result = ExchangeResult(
            outcomes, _jobs(fields), seconds_until_due, errors, now, unsorted=_texts(unsorted)
        )
        if marked := _texts(marked):
            for job in result.jobs:
                job.may_have_checkpoint = job.queue in marked
        if of_limits:
            limit_requests.read_answer(result, requests, *of_limits)
        return result

    async def reorder(self, queues: Collection[str]) -> Collection[str]:
        _, _, (unsorted,) = await self._run(
            self._connection, "fairness/reorder.lua", [*queues], self._fair_by or b"{}"
        )
        return _texts(unsorted)

    async def renew(
        self, jobs: Sequence[Job], checkpoints: CheckpointRequests | None = None
    ) -> RenewResult:
        arguments: list[Argument] = [len(jobs)]
        for job in jobs:
            arguments += (job.queue, job.id, job.lease, job.receipt, _record(job))
        _add_checkpoints(arguments, checkpoints or CheckpointRequests())
        pending = self._pending_claim
        if pending and time.monotonic() - pending.sent_at > _SLOW_REPLY_SECONDS:
            arguments += (pending.lease_prefix, *(each.queue for each in pending.requests))
        elif not (jobs or checkpoints):
            return RenewResult([])
        has_permits = any(job.permits for job in jobs)
        limits = limit_requests.for_leases(self.options.limit_scope, jobs) if has_permits else b""
        _, errors, (outcomes, values) = await self._run(
            self._renewing, "renew.lua", arguments, limits=limits
        )
        return RenewResult([_OUTCOMES[outcome] for outcome in outcomes], errors, values)

    async def sweep(self) -> SweepResult:
        deadline_ms = now_ms() + self._clock_offset_ms + self.options.max_sweep_delay_ms
        # 90% of the real interval, or our own next sweep could be turned away as too early.
        interval_ms = round(self.options.sweep_every * 900)
        arguments: list[Argument] = [deadline_ms, interval_ms, *self.queues]
        _, errors, (requeued, fields) = await self._run(self._connection, "sweep.lua", arguments)
        return SweepResult(requeued, _jobs(fields), errors)

    async def release_unknown(self, held: Iterable[Job]) -> int:
        # An error in one queue is ignored here, since the next claim reports a broken queue.
        taken, _ = await self._take_back("release", self._tokens.prefix, [x.lease for x in held])
        return taken

    async def requeue_jobs_of(self, holder: Holder, remark: bytes = b"") -> int:
        taken, errors = await self._take_back("stall", holder_prefix(holder), [], remark)
        if errors:
            raise BrokerRefused(f"Redis refused to requeue a job of {errors[0]}")
        return taken

    async def close(self) -> None:
        for connection in (self._connection, self._renewing, self._sending):
            await connection.close()

    async def _take_back(
        self, operation: str, prefix: str, spared: Sequence[bytes], remark: bytes = b""
    ) -> tuple[int, list[str]]:
        """Returns how many jobs were taken back, and the error of each queue that had one."""
        arguments: list[Argument] = [operation, prefix, remark, len(self.queues), *self.queues]
        arguments += spared
        limits = limit_requests.for_leases(scope) if (scope := self.options.limit_scope) else b""
        _, errors, (taken,) = await self._run(
            self._connection, "take_back.lua", arguments, limits=limits
        )
        return int(taken), errors

    async def _run(
        self,
        connection: RedisConnection,
        main: str,
        arguments: list[Argument],
        fair_by: bytes = b"",
        limits: bytes = b"",
        lease_prefix: str = "",
    ) -> tuple[int, list[str], list[Any]]:
        """Returns the server's time, the errors that the script reported, and the rest."""
        script = queue_script(self.lua, main, bool(fair_by), bool(limits))
        lease_prefix = lease_prefix or self._tokens.next_call_prefix()
        now, errors, *rest = await connection.run(
            script, *self._settings, lease_prefix, fair_by, limits, *arguments
        )
        offset_ms = now - now_ms()
        if abs(offset_ms - self._clock_offset_ms) > _CLOCK_TOLERANCE_MS:
            self._clock_offset_ms = offset_ms
        return now, errors and list(map(script.with_origins, _texts(errors))), rest


def _add_messages(arguments: list[Argument], messages: Sequence[Message]) -> None:
    """The first section of exchange.lua's arguments."""
    alike: dict[tuple[str, str], list[bytes]] = {}
    for message in messages:
        alike.setdefault((message.queue, message.kind), []).append(message.payload)
    batches = [(key, batch) for key, payloads in alike.items() for batch in _in_batches(payloads)]
    arguments.append(len(batches))
    for key, payloads in batches:
        arguments += (*key, len(payloads), *payloads)


def _add_settlements(arguments: list[Argument], settlements: Sequence[Settlement]) -> list[int]:
    """The second section. Returns the settlements' indexes, in the order of the arguments."""
    alike: dict[tuple[str, str, str, str], list[int]] = {}
    for index, each in enumerate(settlements):
        if message := each.message:
            key = (each.action, each.job.queue, message.queue, message.kind)
            alike.setdefault(key, []).append(index)
        else:
            alike.setdefault((each.action, each.job.queue, "", ""), []).append(index)
    batches = [(key, batch) for key, indexes in alike.items() for batch in _in_batches(indexes)]
    arguments.append(len(batches))
    order = []
    complete = Action.COMPLETE
    for batch_key, indexes in batches:
        arguments += (*batch_key, len(indexes))
        order += indexes
        for index in indexes:
            each = settlements[index]
            job, message = each.job, each.message
            detail = b"" if each.action is complete else _detail(each)
            payload = message.payload if message else each.delay_ms
            arguments += (job.id, job.lease, job.receipt, detail, payload)
    return order


def _add_checkpoints(arguments: list[Argument], requests: CheckpointRequests) -> None:
    """The second section of renew.lua's arguments."""
    arguments += (len(requests.removals), *requests.removals, len(requests.writes))
    for each in requests.writes:
        arguments += (each.job + 1, each.key, each.value)
    arguments += (len(requests.reads), *requests.reads)


def _detail(settlement: Settlement) -> bytes:
    if settlement.action is Action.FAIL:
        return settlement.reason.encode(errors="replace")
    return _record(settlement.job)


def _record(job: Job) -> bytes:
    """See header.lua."""
    return b"%d %b" % (job.stalls, job.note) if job.note else b"%d" % job.stalls


def _in_batches(items: list[T]) -> Iterator[list[T]]:
    return (items[at : at + _MAX_BATCH] for at in range(0, len(items), _MAX_BATCH))


def _jobs(fields: list[Any]) -> list[Job]:
    jobs = []
    rows = zip(*[iter(fields)] * _JOB_FIELDS, strict=True)
    for queue, job_id, lease, receipt, data, enqueued, rare in rows:
        job = Job(queue.decode(), job_id, lease, receipt, data, len(data), enqueued, 0, None)
        if rare:
            job.size, job.stalls, doomed, job.note = rare
            job.doomed = doomed.decode(errors="replace") if doomed else None
        jobs.append(job)
    return jobs


def _texts(texts: list[bytes]) -> list[str]:
    """Without duplicates, since every job of a batch reports the same fault in its queue."""
    return [text.decode(errors="replace") for text in dict.fromkeys(texts)] if texts else []
