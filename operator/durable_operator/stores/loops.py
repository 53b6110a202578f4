"""The loops that the operator runs for every broker, whatever its store."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from durable_operator.brokers.occupancy import Occupancy
from durable_operator.brokers.status import Health
from durable_operator.model.objects import MANAGER, Key
from durable_operator.model.problems import Problem, internal_error
from durable_operator.pools.observation import DeadWorkers, Direction, Observation, Watch
from durable_operator.stores.backlogs import Backlogs
from durable_operator.stores.control import ControlListener
from durable_operator.stores.directives import DirectiveWriter, Documents
from durable_operator.stores.readings import Observers, QueueGroups, Readings
from durable_operator.stores.store import TIMEOUT_SECONDS, StoreListener, StoreSettings
from durable_operator.stores.write_failures import RETRY_SECONDS, Write, WriteFailures
from durable_pools.queues.backlog import BEAT_EVERY_SECONDS, Backlog
from durable_pools.queues.errors import BrokerAuthFailed, BrokerError, BrokerRefused
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.protocols import Queue

log = logging.getLogger(__name__)

_WAKE_SECONDS = 0.2  # between checks of whether a resting pool has been sent a job
_READ_SECONDS = 1  # between readings of the pools that are awake
_SURVEY_SECONDS = 2  # between questions about the server itself
_LISTEN_AGAIN_SECONDS = 0.1
_RECORD_SECONDS = 0.1  # between writes of the runs that have ended
_MIN_PAUSE_SECONDS = 0.05  # between two rounds of any loop

# The loops whose problems become the broker's. If several have one, the first in this list counts.
_REPORTED_LOOPS = ("survey", "wake", "read", "users", "search")

Loop = Callable[[], Coroutine[Any, Any, NoReturn]]


class StoreLoops(ABC):
    """Implements Store, except for the methods about users."""

    _job_cost = 0.0  # see Readings
    # Separate connections, so that waking one pool never waits for the reading of a busy one.
    _for_waking: Observers
    _for_reading: Observers

    def __init__(
        self, settings: StoreSettings, listener: StoreListener, may_write: Callable[[], bool]
    ) -> None:
        self.settings = settings
        self.health: Health | None = None
        self._listener = listener
        self._may_write = may_write
        self._readings = Readings(listener.pools_changed, self._job_cost)
        self._failures = WriteFailures(listener.pools_changed)
        self._directives = DirectiveWriter(self._failures)
        self._backlogs = Backlogs(self._failures)
        self._occupancy = Occupancy()
        self._dead: dict[Key, DeadWorkers] = {}
        self._has_dead = asyncio.Event()
        self._problems: dict[str, Problem | None] = {}

    def watch(self, pool: Key, watch: Watch | None) -> None:
        self._readings.watch(pool, watch)
        self._backlogs.watch(pool, watch)

    def observation(self, pool: Key) -> Observation | None:
        return self._readings.latest.get(pool)

    def direct(self, pool: Key, direction: Direction | None) -> None:
        self._directives.direct(pool, direction)

    def requeue(self, pool: Key, dead: DeadWorkers | None) -> None:
        if dead:
            self._dead[pool] = dead
            self._has_dead.set()
        else:
            self._dead.pop(pool, None)
            self._failures.ended(Write.REQUEUE, [pool])

    def write_problem(self, pool: Key) -> Problem | None:
        return self._failures.problem(pool)

    def occupy(self, occupancy: Occupancy) -> None:
        self._occupancy = occupancy

    async def _have_jobs(self, groups: QueueGroups) -> dict[int, list[bool]]:
        """Whether each group of queues has a job. A database that is refused is left out."""
        answers = {}
        for database, own in groups.items():
            with suppress(BrokerRefused):  # the next reading of each pool reports it
                answers[database] = await self._for_waking.of(database).have_jobs(own)
        return answers

    @abstractmethod
    async def _survey_server(self) -> Problem | None:
        """Asks the server about itself. Returns why it cannot be used, if it cannot."""

    @abstractmethod
    def _health_with(self, problem: Problem | None) -> Health: ...

    @abstractmethod
    def _explain(self, error: BrokerError, loop_name: str) -> Problem:
        """The error as a condition's reason and message, with the fix."""

    @abstractmethod
    async def _put_documents(self, database: int, documents: Documents) -> None: ...

    @abstractmethod
    def _open_queue(self, dead: DeadWorkers, options: LeaseOptions) -> Queue: ...

    @abstractmethod
    def _backlog_of(self, database: int) -> Backlog: ...

    @abstractmethod
    async def _disconnect(self) -> None: ...

    async def _run(self, *more: Loop) -> None:
        loops = [self._keep_surveying, self._keep_finding_jobs, self._keep_reading]
        loops += [self._keep_directing, self._keep_requeueing, self._keep_tending_backlogs]
        try:
            async with asyncio.TaskGroup() as tasks:
                for loop in (*loops, *more):
                    tasks.create_task(loop())
        finally:
            await self._disconnect()

    async def _attempt(self, loop_name: str, action: Awaitable[Problem | None]) -> bool:
        """Runs one round of a loop, and reports any problem. Returns whether it succeeded."""
        try:
            problem = await action
        except BrokerError as error:
            problem = self._explain(error, loop_name)
        except Exception as error:  # an unexpected reply must not stop the other brokers' loops
            problem = internal_error(error)
            if self._problems.get(loop_name) != problem:
                log.exception("broker %s: its %s loop failed", self.settings.broker, loop_name)
        self._problems[loop_name] = problem
        if self._problems.get("survey"):  # the broker reports that, and it explains every failure
            self._failures.forget_all()
        if "survey" in self._problems:  # until the first survey, the health is not known
            health = self._health_with(self._first_problem())
            if health != self.health:
                self.health = health
                self._listener.health_changed(self.settings.broker)
        return problem is None

    def _first_problem(self) -> Problem | None:
        return next(filter(None, map(self._problems.get, _REPORTED_LOOPS)), None)

    async def _keep_surveying(self) -> NoReturn:
        while True:
            succeeded = await self._attempt("survey", self._survey_server())
            await asyncio.sleep(_SURVEY_SECONDS if succeeded else _READ_SECONDS)

    async def _keep_finding_jobs(self) -> NoReturn:
        while True:
            began = time.monotonic()
            finding = self._readings.find_new_jobs(self._have_jobs, self._for_waking)
            await self._attempt("wake", finding)
            await asyncio.sleep(max(_WAKE_SECONDS - (time.monotonic() - began), _MIN_PAUSE_SECONDS))

    async def _keep_reading(self) -> NoReturn:
        round_at = 0.0
        while True:
            if is_round := time.monotonic() >= round_at:
                round_at = time.monotonic() + _READ_SECONDS
            if not await self._attempt("read", self._read(is_round)):
                self._readings.forget_all()
                await asyncio.sleep(_WAKE_SECONDS)
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(max(round_at - time.monotonic(), _MIN_PAUSE_SECONDS)):
                    await self._readings.has_unread.wait()

    async def _read(self, is_round: bool) -> None:
        await self._readings.read_unread(self._for_reading)
        if is_round:
            await self._readings.read_round(self._for_reading)

    async def _keep_directing(self) -> NoReturn:
        while True:
            if self._may_write():
                await self._attempt("directives", self._directives.write(self._put_documents))
            await asyncio.sleep(_MIN_PAUSE_SECONDS)  # so that a burst of changes is sent together
            with suppress(TimeoutError):
                async with asyncio.timeout(_READ_SECONDS):
                    await self._directives.has_changes.wait()

    def _listening_with(self, control: ControlListener) -> tuple[Loop, ...]:
        """The loops that record the runs that end."""
        return partial(self._keep_listening, control), self._keep_recording

    async def _keep_listening(self, control: ControlListener) -> NoReturn:
        backlogs = self._backlogs
        while True:
            if backlogs.channels or control.error or control.denial:
                listening = control.listen(lambda: backlogs.channels, backlogs.hear)
                await self._attempt("control", listening)
            is_refused = isinstance(control.error, BrokerAuthFailed)
            await asyncio.sleep(_READ_SECONDS if is_refused else _LISTEN_AGAIN_SECONDS)

    async def _keep_recording(self) -> NoReturn:
        while True:
            await asyncio.sleep(_RECORD_SECONDS)
            if self._backlogs.has_unwritten and self._may_write():
                await self._attempt("record", self._backlogs.record(self._backlog_of))

    async def _keep_tending_backlogs(self) -> NoReturn:
        while True:
            began = time.monotonic()
            if self._may_write():
                await self._attempt("beats", self._backlogs.send_beats(self._backlog_of))
                await self._attempt("tidy", self._backlogs.tidy(self._backlog_of))
            # When very many pools wake at once, scaling them matters more than their beats.
            took = time.monotonic() - began
            await asyncio.sleep(max(BEAT_EVERY_SECONDS - took, took))

    async def _keep_requeueing(self) -> NoReturn:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(RETRY_SECONDS):
                    await self._has_dead.wait()
            self._has_dead.clear()
            for pool in list(self._dead):
                if pool in self._dead and self._may_write():
                    await self._attempt("requeue", self._requeue(pool, self._dead[pool]))

    async def _requeue(self, pool: Key, dead: DeadWorkers) -> None:
        options = LeaseOptions(
            instance=MANAGER,
            lease=TIMEOUT_SECONDS,
            max_stalls=dead.max_stalls,
            max_bytes=0,
            limit_scope=dead.limit_scope,
        )
        queue = self._open_queue(dead, options)
        try:
            for holder in dead.holders:
                if count := await queue.requeue_jobs_of(holder, dead.remark_on(holder)):
                    log.info("%s: requeued %d steps of dead %s", pool, count, holder.instance)
        except BrokerError as error:
            self._failures.failed(Write.REQUEUE, self._dead.keys() & {pool}, error)
        else:
            if self._dead.get(pool) == dead:
                self.requeue(pool, None)
        finally:
            await queue.close()
