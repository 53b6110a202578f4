"""Implements Queue on Redis. Each call is one Lua script, over a transport's own operations."""

import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import count, groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from msgspec import Struct

from durable_pools.queues.jobs import (
    Action,
    ClaimRequest,
    ExchangeResult,
    Job,
    LimitUpdates,
    Message,
    Outcome,
    RenewResult,
    Settlement,
    SweepResult,
)
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.readings import Holder
from durable_pools.queues.redis.connection import Argument, Connection, Script
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.limits import requests
from durable_pools.wire.messages import HEAD_BYTES, now_ms
from durable_pools.wire.payloads import dumps

T = TypeVar("T")

_OUTCOMES = {outcome.encode(): outcome for outcome in Outcome}
_GROUP_SIZE = 500  # a script handles a group in single commands, which must fit Lua's stack
_SLOW_REPLY_SECONDS = 0.1
_CLOCK_TOLERANCE_MS = 50
_destination = attrgetter("queue", "kind", "priority")


class _PendingClaim(Struct):
    """An exchange that may have claimed jobs, and whose reply has not yet arrived."""

    lease_prefix: str
    requests: Sequence[ClaimRequest]
    sent_at: float


class RedisQueue(ABC):
    """A transport supplies the Lua that header.lua asks for, and a way to wait."""

    server = "Redis"
    operations: ClassVar[tuple[str, ...]]  # its Lua files, in order
    fairness: ClassVar[str]  # the one that fills in what fairness/rounds.lua asks for
    default_max_stalls: ClassVar[int]
    recheck_every: ClassVar[float]

    def __init__(self, endpoint: Endpoint, queues: Sequence[str], options: LeaseOptions) -> None:
        self.queues = queues
        self.options = options
        self.max_stalls = (
            self.default_max_stalls if options.max_stalls is None else options.max_stalls
        )
        # Each connects only once it is used.
        self._connection = Connection(endpoint, options.timeout)
        self._renewing = Connection(endpoint, options.timeout)
        self._sending = Connection(endpoint, options.timeout, ping_if_idle=True)
        # A restarted container keeps its instance id, and must not be taken for its former self.
        self._holder = f"{Holder(options.instance, now_ms()).lease_prefix}{os.urandom(4).hex()}:"
        self._calls = count()
        self._pending_claim: _PendingClaim | None = None
        self._clock_offset_ms = 0  # how far the server's clock is ahead of ours
        self._clock_key = f"{queues[0]}clock"
        lease_ms, peer_ms = round(options.lease * 1000), round(options.peer_stall_threshold * 1000)
        numbers = (lease_ms, self.max_stalls, peer_ms, options.max_bytes, HEAD_BYTES)
        self._header = [b"%d" % number for number in numbers]
        self._fair_by = dumps(dict(options.fair_by)) if options.fair_by else None

    @property
    @abstractmethod
    def stalled_too_often(self) -> str: ...

    @abstractmethod
    async def wait(self, queues: Sequence[str]) -> Collection[str]: ...

    @abstractmethod
    async def interrupt_wait(self) -> None: ...

    @abstractmethod
    async def return_wakeups(self, queues: Iterable[str]) -> None: ...

    async def send(self, messages: Iterable[Message]) -> None:
        arguments: list[Argument] = []
        for (queue, kind, priority), alike in groupby(messages, _destination):
            for payloads in _in_groups([message.payload for message in alike]):
                arguments += (queue, kind, "" if priority is None else priority)
                arguments += (len(payloads), *payloads)
        await self._run(self._sending, "send", arguments)

    async def exchange(
        self,
        settlements: Sequence[Settlement],
        claims: Sequence[ClaimRequest],
        limit: int,
        messages: Sequence[Message] = (),
        updates: LimitUpdates | None = None,
    ) -> ExchangeResult:
        arguments: list[Argument] = []
        _add_messages(arguments, messages)
        order = _add_settlements(arguments, settlements)
        arguments.append(limit)
        has_limits = updates is not None
        for claim in claims:
            if not claim.resume:
                arguments += (claim.queue, claim.count)
            has_limits = has_limits or bool(claim.limits or claim.resume)
        scope = self.options.limit_scope
        limits = requests.for_exchange(scope, claims, updates) if has_limits else None

        lease_prefix = self._next_lease_prefix()
        self._pending_claim = _PendingClaim(lease_prefix, claims, time.monotonic())
        try:
            reply = await self._run(self._connection, "exchange", arguments, limits, lease_prefix)
        finally:
            self._pending_claim = None

        now, unsettled, fields, empty, errors, unsorted, *of_limits = reply
        outcomes = [Outcome.DONE] * len(settlements)
        for at in range(0, len(unsettled), 2):
            outcomes[order[unsettled[at] - 1]] = _OUTCOMES[unsettled[at + 1]]
        seconds_until_due = {
            empty[at].decode(): (due - now) / 1000 if (due := empty[at + 1]) else math.inf
            for at in range(0, len(empty), 2)
        }
        result = ExchangeResult(
            outcomes,
            _jobs(fields),
            seconds_until_due,
            _texts(errors),
            now,
            unsorted=_texts(unsorted),
        )
        if of_limits:
            requests.read_answer(result, claims, *of_limits)
        return result

    async def reorder(self, queues: Collection[str]) -> Collection[str]:
        _, unsorted = await self._run(self._connection, "fairness/reorder", [*queues])
        return _texts(unsorted)

    async def renew(self, jobs: Sequence[Job]) -> RenewResult:
        arguments: list[Argument] = [len(jobs)]
        for job in jobs:
            arguments += (job.queue, job.id, job.lease, job.receipt, job.stalls)
        pending = self._pending_claim
        if pending and time.monotonic() - pending.sent_at > _SLOW_REPLY_SECONDS:
            arguments += (pending.lease_prefix, *(each.queue for each in pending.requests))
        elif not jobs:
            return RenewResult([])
        has_permits = any(job.permits for job in jobs)
        limits = requests.for_leases(self.options.limit_scope, jobs) if has_permits else None
        _, outcomes, errors = await self._run(self._renewing, "renew", arguments, limits)
        return RenewResult([_OUTCOMES[outcome] for outcome in outcomes], _texts(errors))

    async def sweep(self) -> SweepResult:
        lateness_ms = round(min(self.options.lease / 2, 1) * 1000)
        # Just short of the interval, or our own next sweep could be turned away as too early.
        interval_ms = round(self.options.sweep_every * 900)
        arguments: list[Argument] = [lateness_ms, interval_ms, *self.queues]
        _, requeued, fields, errors = await self._run(self._connection, "sweep", arguments)
        return SweepResult(requeued, _jobs(fields), _texts(errors))

    async def release_unknown(self, held: Iterable[Job]) -> int:
        return await self._take_back("release", self._holder, [job.lease for job in held])

    async def requeue_jobs_of(self, holder: Holder) -> int:
        return await self._take_back("stall", holder.lease_prefix, [])

    async def close(self) -> None:
        for connection in (self._connection, self._renewing, self._sending):
            await connection.close()

    async def _take_back(self, operation: str, holder: str, spared: Sequence[bytes]) -> int:
        arguments: list[Argument] = [operation, holder, len(self.queues), *self.queues, *spared]
        limits = requests.for_leases(scope) if (scope := self.options.limit_scope) else None
        _, taken = await self._run(self._connection, "take_back", arguments, limits)
        return int(taken)

    def _next_lease_prefix(self) -> str:
        return f"{self._holder}{next(self._calls)}."

    async def _run(
        self,
        connection: Connection,
        name: str,
        arguments: list[Argument],
        limits: bytes | None = None,
        lease_prefix: str = "",
    ) -> Any:
        # A sender judges no lease, and may have no right to write any key but those of jobs.
        clock_key = "" if name == "send" else self._clock_key
        operations, extras = self.operations, []
        if self._fair_by and name in ("exchange", "fairness/reorder"):  # no other pays for it
            operations += ("fairness/key", "fairness/rounds", self.fairness)
            extras.append(self._fair_by)
        if limits:
            operations += ("limits/state", "limits/permits")
            extras.append(limits)
        reply = await connection.run(
            _script(name, operations),
            now_ms() + self._clock_offset_ms,
            clock_key,
            *self._header,
            lease_prefix or self._next_lease_prefix(),
            *arguments,
            *reversed(extras),  # each of those files takes its own off the end
        )
        if abs((offset_ms := reply[0] - now_ms()) - self._clock_offset_ms) > _CLOCK_TOLERANCE_MS:
            self._clock_offset_ms = offset_ms
        return reply


@cache
def _script(name: str, operations: tuple[str, ...]) -> Script:
    folder = Path(__file__).parent
    parts = [
        (folder / f"{part}.lua").read_text() for part in ("clock", "header", *operations, name)
    ]
    # Without this flag a Redis at maxmemory refuses to renew or settle, and can never drain.
    shebang = "#!lua" if name == "send" else "#!lua flags=allow-oom"
    return Script("\n".join((shebang, *parts)))


def _add_messages(arguments: list[Argument], messages: Sequence[Message]) -> None:
    """The first section of exchange.lua's arguments."""
    alike: dict[tuple[str, str], list[bytes]] = {}
    for message in messages:
        alike.setdefault((message.queue, message.kind), []).append(message.payload)
    groups = [(key, group) for key, payloads in alike.items() for group in _in_groups(payloads)]
    arguments.append(len(groups))
    for key, payloads in groups:
        arguments += (*key, len(payloads), *payloads)


def _add_settlements(arguments: list[Argument], settlements: Sequence[Settlement]) -> list[int]:
    """The second section. Returns the settlements' indexes, in the order in which it has them."""
    alike: dict[tuple[str, str, str, str], list[int]] = {}
    for index, each in enumerate(settlements):
        if message := each.message:
            key = (each.action, each.job.queue, message.queue, message.kind)
            alike.setdefault(key, []).append(index)
        else:
            alike.setdefault((each.action, each.job.queue, "", ""), []).append(index)
    groups = [(key, group) for key, indexes in alike.items() for group in _in_groups(indexes)]
    arguments.append(len(groups))
    order, fail = [], Action.FAIL
    for group_key, indexes in groups:
        arguments += (*group_key, len(indexes))
        order += indexes
        for index in indexes:
            each = settlements[index]
            job, message = each.job, each.message
            note = each.reason.encode(errors="replace") if each.action is fail else job.stalls
            payload = message.payload if message else math.ceil(each.delay * 1000)
            arguments += (job.id, job.lease, job.receipt, note, payload)
    return order


def _in_groups(items: list[T]) -> Iterator[list[T]]:
    return (items[at : at + _GROUP_SIZE] for at in range(0, len(items), _GROUP_SIZE))


def _jobs(fields: list[Any]) -> list[Job]:
    jobs = []
    for at in range(0, len(fields), 9):
        queue, job_id, lease, receipt, data, size, enqueued, stalls, doomed = fields[at : at + 9]
        doomed = doomed.decode(errors="replace") if doomed else None
        jobs.append(
            Job(queue.decode(), job_id, lease, receipt, data, size, enqueued, stalls, doomed)
        )
    return jobs


def _texts(texts: list[bytes]) -> list[str]:
    """Each once, since a fault in a queue is met by every job of a batch."""
    return [text.decode(errors="replace") for text in dict.fromkeys(texts)] if texts else []
