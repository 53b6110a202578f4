"""What the operator does on any broker's server, as loops that hold up no other broker's."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, NoReturn

from durable_operator.brokers.status import Health
from durable_operator.model.objects import MANAGER, Key
from durable_operator.model.problems import Problem, internal_error
from durable_operator.pools.observation import DeadWorkers, Direction, Observation, Watch
from durable_operator.stores.directives import DirectiveWriter, Documents
from durable_operator.stores.readings import Observers, Readings
from durable_operator.stores.store import TIMEOUT, Listener, StoreSettings
from durable_pools.queues.errors import BrokerError
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.protocols import Queue

log = logging.getLogger(__name__)

# Seconds between rounds of each loop.
_WAKE = 0.2
_READ = 1
_SURVEY = 2

_PARTS = ("survey", "wake", "read", "users")  # the first of these with a problem gives the broker's

Loop = Callable[[], Coroutine[Any, Any, NoReturn]]


class StoreLoops(ABC):
    """Implements all of Store that is not about users."""

    _job_cost = 0.0  # see Readings
    # Apart, so that a wake-up never waits for the reading of a busy pool.
    _for_waking: Observers
    _for_reading: Observers

    def __init__(
        self, settings: StoreSettings, listener: Listener, may_write: Callable[[], bool]
    ) -> None:
        self.settings = settings
        self.health: Health | None = None
        self._listener = listener
        self._may_write = may_write
        self._readings = Readings(listener.pools_changed, self._job_cost)
        self._directives = DirectiveWriter()
        self._dead: dict[Key, DeadWorkers] = {}
        self._has_dead = asyncio.Event()
        self._problems: dict[str, Problem | None] = {}

    def watch(self, pool: Key, watch: Watch | None) -> None:
        self._readings.watch(pool, watch)

    def observation(self, pool: Key) -> Observation | None:
        return self._readings.latest.get(pool)

    def direct(self, pool: Key, direction: Direction | None) -> None:
        self._directives.direct(pool, direction)

    def requeue(self, pool: Key, dead: DeadWorkers) -> None:
        self._dead[pool] = dead
        self._has_dead.set()

    @abstractmethod
    async def _look_at_server(self) -> Problem | None: ...

    @abstractmethod
    def _assess(self, problem: Problem | None) -> Health: ...

    @abstractmethod
    def _explain(self, error: BrokerError, part: str) -> Problem: ...

    @abstractmethod
    async def _put_documents(self, database: int, documents: Documents) -> None: ...

    @abstractmethod
    def _open_queue(self, dead: DeadWorkers, options: LeaseOptions) -> Queue: ...

    @abstractmethod
    async def _disconnect(self) -> None: ...

    async def _run(self, *more: Loop) -> None:
        loops = [self._keep_surveying, self._keep_waking, self._keep_reading]
        try:
            async with asyncio.TaskGroup() as tasks:
                for loop in (*loops, self._keep_directing, self._keep_requeueing, *more):
                    tasks.create_task(loop())
        finally:
            await self._disconnect()

    async def _attempt(self, part: str, action: Awaitable[Problem | None]) -> bool:
        """Runs one round of a loop, and reports what went wrong. Returns whether all was well."""
        try:
            problem = await action
        except BrokerError as error:
            problem = self._explain(error, part)
        except Exception as error:  # a server's odd reply must not stop the other brokers
            problem = internal_error(error)
            if self._problems.get(part) != problem:
                log.exception("broker %s: its %s loop failed", self.settings.broker, part)
        self._problems[part] = problem
        if "survey" in self._problems and self.health != (
            health := self._assess(self._first_problem())
        ):
            self.health = health
            self._listener.health_changed(self.settings.broker)
        return problem is None

    def _first_problem(self) -> Problem | None:
        return next(filter(None, map(self._problems.get, _PARTS)), None)

    async def _keep_surveying(self) -> NoReturn:
        while True:
            is_well = await self._attempt("survey", self._look_at_server())
            await asyncio.sleep(_SURVEY if is_well else _READ)

    async def _keep_waking(self) -> NoReturn:
        while True:
            began = time.monotonic()
            await self._attempt("wake", self._readings.find_new_jobs(self._for_waking))
            await asyncio.sleep(max(_WAKE - (time.monotonic() - began), _WAKE / 4))

    async def _keep_reading(self) -> NoReturn:
        round_at = 0.0
        while True:
            if is_round := time.monotonic() >= round_at:
                round_at = time.monotonic() + _READ
            if not await self._attempt("read", self._read(is_round)):
                self._readings.forget_all()
                await asyncio.sleep(_WAKE)
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(max(round_at - time.monotonic(), _WAKE / 4)):
                    await self._readings.has_unread.wait()

    async def _read(self, is_round: bool) -> None:
        await self._readings.read_unread(self._for_reading)
        if is_round:
            await self._readings.read_round(self._for_reading)

    async def _keep_directing(self) -> NoReturn:
        while True:
            if self._may_write():
                await self._attempt("directives", self._directives.write(self._put_documents))
            await asyncio.sleep(_WAKE / 4)  # so that a burst of changes is sent together
            with suppress(TimeoutError):
                async with asyncio.timeout(_READ):
                    await self._directives.has_changes.wait()

    async def _keep_requeueing(self) -> NoReturn:
        while True:
            await self._has_dead.wait()
            self._has_dead.clear()
            while self._dead and self._may_write():
                # If this fails, as with a read-only login, the leases run out by themselves.
                await self._attempt("requeue", self._requeue(*self._dead.popitem()))

    async def _requeue(self, pool: Key, dead: DeadWorkers) -> None:
        options = LeaseOptions(MANAGER, TIMEOUT, dead.max_stalls, 0, limit_scope=dead.limit_scope)
        queue = self._open_queue(dead, options)
        try:
            for holder in dead.holders:
                if count := await queue.requeue_jobs_of(holder):
                    log.info("%s: requeued %d steps of dead %s", pool, count, holder.instance)
        finally:
            await queue.close()
