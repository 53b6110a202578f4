"""The interface to a transport's queues: send, claim, renew, settle, sweep and wait."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, ClassVar

from durable_pools.queues.jobs import (
    Action,
    ClaimRequest,
    ExchangeResult,
    Job,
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
from durable_pools.wire.messages import HEAD_BYTES, now_ms

_OUTCOMES = {outcome.encode(): outcome for outcome in Outcome}


class RedisQueue(ABC):
    """The scripts are shared; a transport supplies the Lua operations and a way to wait."""

    default_max_stalls: ClassVar[int]
    recheck_every: ClassVar[float]  # seconds after which a queue is tried without a wake-up

    def __init__(self, endpoint: Endpoint, queues: Sequence[str], options: LeaseOptions) -> None:
        self.queues = queues
        self.options = options
        self.max_stalls = (
            self.default_max_stalls if options.max_stalls is None else options.max_stalls
        )
        self._connection = Connection(endpoint, options.timeout)
        self._renewals = Connection(endpoint, options.timeout)
        self._sends = Connection(endpoint, options.timeout, ping_if_idle=True)
        # A restarted container keeps its instance id, and must not be taken for its former self.
        self._holder = f"{Holder(options.instance, now_ms()).lease_prefix}{os.urandom(4).hex()}:"
        self._calls = count()
        lease_ms, peer_ms = round(options.lease * 1000), round(options.peer_stall_threshold * 1000)
        self._header = (lease_ms, self.max_stalls, peer_ms, options.max_bytes, HEAD_BYTES)

    @classmethod
    @abstractmethod
    def operations(cls) -> str:
        """Lua that defines `ops`, as the scripts beside this file use it."""

    @property
    @abstractmethod
    def stalled_too_often(self) -> str:
        """The engine's own words for a poison job."""

    @abstractmethod
    async def wait(self, queues: Sequence[str]) -> Collection[str]:
        """Wait a bounded time, and return the queues that may have a job now."""

    @abstractmethod
    async def interrupt_wait(self) -> None:
        """Make `wait` return soon, because it is watching the wrong queues."""

    @abstractmethod
    async def return_wakeups(self, queues: Iterable[str]) -> None:
        """Let another worker have the wake-ups that `wait` took and we could not use."""

    async def send(self, messages: Iterable[Message]) -> None:
        """Unlike the rest, this is refused when Redis is full."""
        arguments: list[Argument] = []
        for each in messages:
            priority = "" if each.priority is None else each.priority
            arguments += (each.queue, each.kind, each.payload, priority)
        await self._run("send", *arguments, on=self._sends)

    async def exchange(
        self,
        settlements: Sequence[Settlement],
        claims: Sequence[ClaimRequest],
        limit: int,
        messages: Sequence[Message] = (),
    ) -> ExchangeResult:
        arguments: list[Argument] = [len(messages) + len(settlements)]
        for loose in messages:
            arguments += ("send", "", "", "", "", "", loose.queue, loose.kind, loose.payload)
        for each in settlements:
            job, message = each.job, each.message
            note = each.reason if each.action is Action.FAIL else job.stalls
            arguments += (each.action, job.queue, job.id, job.lease, job.receipt, note)
            arguments += (message.queue, message.kind, message.payload) if message else ("", "", "")
        arguments.append(limit)
        for claim in claims:
            arguments += (claim.queue, claim.count)

        outcomes, fields, empty, errors = await self._run("exchange", *arguments)
        now = now_ms()
        return ExchangeResult(
            [_OUTCOMES[outcome] for outcome in outcomes[len(messages) :]],
            _jobs(fields),
            {
                queue.decode(): (due - now) / 1000 if due else math.inf
                for queue, due in zip(empty[::2], empty[1::2], strict=True)
            },
            [error.decode(errors="replace") for error in errors],
            now,
        )

    async def renew(self, jobs: Sequence[Job]) -> RenewResult:
        if not jobs:
            return RenewResult([])
        arguments: list[Argument] = [len(jobs)]
        for job in jobs:
            arguments += (
                "renew",
                job.queue,
                job.id,
                job.lease,
                job.receipt,
                job.stalls,
                "",
                "",
                "",
            )
        outcomes, _, _, errors = await self._run("exchange", *arguments, 0, on=self._renewals)
        return RenewResult(
            [_OUTCOMES[outcome] for outcome in outcomes],
            [error.decode(errors="replace") for error in errors],
        )

    async def sweep(self) -> SweepResult:
        """Requeue the jobs whose leases have run out."""
        # Just short of the interval, or our own next sweep could be turned away as too early.
        interval_ms = round(self.options.sweep_every * 900)
        requeued, fields, errors = await self._run("sweep", interval_ms, *self.queues)
        return SweepResult(
            requeued, _jobs(fields), [error.decode(errors="replace") for error in errors]
        )

    async def release_unknown(self, held: Iterable[Job]) -> int:
        """Hand back any job that we claimed in a call whose reply was lost."""
        return await self._take_from(self._holder, "release", *(job.lease for job in held))

    async def requeue_jobs_of(self, holder: Holder) -> int:
        """Requeue the jobs of a worker that is known to be dead, each with a stall counted."""
        return await self._take_from(holder.lease_prefix, "strand")

    async def _take_from(self, holder: str, operation: str, *spared: bytes) -> int:
        queues: list[Argument] = [len(self.queues), *self.queues]
        return int(await self._run("recover", operation, holder, *queues, *spared))

    async def close(self) -> None:
        await self._connection.close()
        await self._renewals.close()
        await self._sends.close()

    async def _run(self, name: str, *arguments: Argument, on: Connection | None = None) -> Any:
        lease_prefix = f"{self._holder}{next(self._calls)}."
        return await (on or self._connection).run(
            self._script(name), now_ms(), *self._header, lease_prefix, *arguments
        )

    @classmethod
    @cache
    def _script(cls, name: str) -> Script:
        header, body = (Path(__file__).with_name(f"{n}.lua").read_text() for n in ("header", name))
        # Without this flag a Redis at maxmemory refuses to renew or settle, and can never drain.
        shebang = "#!lua" if name == "send" else "#!lua flags=allow-oom"
        return Script("\n".join((shebang, header, cls.operations(), body)))


def _jobs(fields: list[Any]) -> list[Job]:
    jobs = []
    for at in range(0, len(fields), 9):
        queue, job_id, lease, receipt, data, size, enqueued, stalls, doomed = fields[at : at + 9]
        doomed = doomed.decode(errors="replace") if doomed else None
        jobs.append(
            Job(queue.decode(), job_id, lease, receipt, data, size, enqueued, stalls, doomed)
        )
    return jobs
