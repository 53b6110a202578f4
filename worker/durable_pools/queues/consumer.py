"""The interface to a transport's queues: claim, renew, settle, sweep and wait."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, ClassVar

from durable_pools.queues.endpoint import Endpoint
from durable_pools.queues.jobs import Action, Exchanged, Job, Order, Outcome, Want
from durable_pools.queues.link import Argument, Link, Script
from durable_pools.queues.readings import Holder
from durable_pools.wire.messages import HEAD_BYTES, now_ms

_OUTCOMES = {outcome.encode(): outcome for outcome in Outcome}


@dataclass(frozen=True, slots=True)
class Terms:
    """How a consumer holds jobs."""

    instance: str
    lease: float
    max_stalls: int | None  # None is the transport's own default
    max_bytes: int

    @property
    def renew_every(self) -> float:
        return self.lease / 3

    @property
    def sweep_every(self) -> float:
        return min(self.lease / 2, 5)

    @property
    def patience(self) -> float:
        """How long a call may take. A dead connection is replaced while the leases still hold."""
        return min(max(self.lease / 3, 2), 10)


class Consumer(ABC):
    """The scripts are shared; a transport supplies the Lua operations and a way to wait."""

    default_max_stalls: ClassVar[int]

    def __init__(self, endpoint: Endpoint, queues: Sequence[str], terms: Terms) -> None:
        self.queues = queues
        self.terms = terms
        self.max_stalls = self.default_max_stalls if terms.max_stalls is None else terms.max_stalls
        self._link = Link(endpoint, terms.patience)
        # A restarted container keeps its instance id, and must not be taken for its former self.
        self._holder = f"{Holder(terms.instance, now_ms()).lease_prefix}{os.urandom(4).hex()}:"
        self._calls = count()

    @classmethod
    @abstractmethod
    def operations(cls) -> str:
        """Lua that defines `ops`, as exchange.lua, sweep.lua and recover.lua use it."""

    @abstractmethod
    async def wait(self, queues: Sequence[str]) -> Collection[str]:
        """Wait a bounded time, and return the queues that may have a job now."""

    @abstractmethod
    async def interrupt_wait(self) -> None:
        """Make `wait` return soon, because it is watching the wrong queues."""

    @abstractmethod
    async def pass_on(self, queues: Iterable[str]) -> None:
        """Let another worker have the wake-ups that `wait` took and we could not use."""

    async def exchange(
        self, orders: Sequence[Order], wants: Sequence[Want], budget: int
    ) -> Exchanged:
        """Carry out the orders, then claim at most `budget` jobs, in one atomic round trip."""
        arguments: list[Argument] = [len(orders)]
        for order in orders:
            job, message = order.job, order.message
            if job is None:
                arguments += (order.action, "", "", "", "", "")
            else:
                note = order.reason if order.action is Action.FAIL else job.stalls
                arguments += (order.action, job.queue, job.id, job.lease, job.receipt, note)
            arguments += (message.queue, message.kind, message.payload) if message else ("", "", "")
        arguments += (budget, self.terms.max_bytes, HEAD_BYTES)
        for want in wants:
            arguments += (want.queue, want.count)

        outcomes, fields, empty, errors = await self._run("exchange", *arguments)
        jobs = []
        for at in range(0, len(fields), 9):
            queue, job_id, lease, receipt, data, size, enqueued, stalls, doomed = fields[
                at : at + 9
            ]
            doomed = doomed.decode(errors="replace") if doomed else None
            jobs.append(
                Job(queue.decode(), job_id, lease, receipt, data, size, enqueued, stalls, doomed)
            )
        return Exchanged(
            [_OUTCOMES[outcome] for outcome in outcomes],
            jobs,
            {empty[at].decode(): empty[at + 1] for at in range(0, len(empty), 2)},
            [error.decode(errors="replace") for error in errors],
        )

    async def sweep(self) -> tuple[int, list[str]]:
        """Requeue the jobs whose leases have run out. Returns how many, and any errors."""
        # Just short of the interval, or our own next sweep could be turned away as too early.
        interval_ms = round(self.terms.sweep_every * 900)
        requeued, errors = await self._run("sweep", interval_ms, *self.queues)
        return requeued, [error.decode(errors="replace") for error in errors]

    async def recover(self, held: Iterable[Job]) -> int:
        """Hand back any job that we claimed in a call whose reply was lost."""
        return await self._take_from(self._holder, "release", *(job.lease for job in held))

    async def bury(self, holder: Holder) -> int:
        """Requeue the jobs of a worker that is known to be dead, each with a stall counted."""
        return await self._take_from(holder.lease_prefix, "strand")

    async def _take_from(self, holder: str, operation: str, *spared: bytes) -> int:
        queues: list[Argument] = [len(self.queues), *self.queues]
        return int(await self._run("recover", operation, holder, *queues, *spared))

    async def close(self) -> None:
        await self._link.close()

    async def _run(self, name: str, *arguments: Argument) -> Any:
        lease_prefix = f"{self._holder}{next(self._calls)}."
        header = (now_ms(), round(self.terms.lease * 1000), self.max_stalls, lease_prefix)
        return await self._link.run(self._script(name), *header, *arguments)

    @classmethod
    @cache
    def _script(cls, name: str) -> Script:
        header, body = (Path(__file__).with_name(f"{n}.lua").read_text() for n in ("header", name))
        return Script("\n".join((header, cls.operations(), body)))
