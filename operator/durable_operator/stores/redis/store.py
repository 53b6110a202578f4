"""All that the operator does on one broker's Redis, as loops with connections of their own."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from durable_operator.brokers.status import Health
from durable_operator.model.identity import owner_of
from durable_operator.model.objects import MANAGER, Key
from durable_operator.model.problems import Problem, internal_error
from durable_operator.model.users import FoundUser
from durable_operator.pools.observation import DeadWorkers, Direction, Observation, Watch
from durable_operator.stores.redis.directives import DirectiveWriter
from durable_operator.stores.redis.node_users import NodeUsers
from durable_operator.stores.redis.placeholders import Placeholders
from durable_operator.stores.redis.readings import Observers, Readings
from durable_operator.stores.redis.survey import TIMEOUT, Survey, survey
from durable_operator.stores.store import Listener, StoreSettings
from durable_operator.stores.wanted_users import WantedUsers
from durable_pools.queues.errors import (
    BrokerAuthFailed,
    BrokerError,
    BrokerRefused,
    BrokerUnsupported,
)
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.redis.connection import Connection
from durable_pools.queues.redis.endpoint import Host
from durable_pools.queues.transports import TRANSPORTS

log = logging.getLogger(__name__)

# Seconds between rounds of each loop.
_WAKE = 0.2
_READ = 1
_USERS = 1
_SURVEY = 2

_PARTS = ("survey", "wake", "read", "users")  # the first of these with a problem gives the broker's
_MOST_IDS = 16  # that are remembered of the server


class RedisStore:
    """Implements Store."""

    def __init__(
        self,
        settings: StoreSettings,
        listener: Listener,
        wanted: WantedUsers,
        may_write: Callable[[], bool],
    ) -> None:
        self.settings = settings
        self.health: Health | None = None
        self._listener = listener
        self._wanted = wanted
        self._may_write = may_write
        self._transport = TRANSPORTS[settings.transport]
        self._readings = Readings(listener.pools_changed)
        self._placeholders = Placeholders()
        self._directives = DirectiveWriter()
        # Apart, so that a wake-up never waits for the reading of a busy pool.
        self._for_waking = Observers(settings.endpoint, self._transport.observer)
        self._for_reading = Observers(settings.endpoint, self._transport.observer)
        self._primary = self._users_on(None)
        self._other_nodes: dict[Host, NodeUsers] = {}
        self._users_changed = asyncio.Event()
        self._dead: dict[Key, DeadWorkers] = {}
        self._has_dead = asyncio.Event()
        self._survey: Survey | None = None
        self._ids: deque[str] = deque(maxlen=_MOST_IDS)
        self._problems: dict[str, Problem | None] = {}
        self._node_problems: tuple[Problem, ...] = ()

    def watch(self, pool: Key, watch: Watch | None) -> None:
        self._readings.watch(pool, watch)
        self._placeholders.watch(pool, watch)

    def observation(self, pool: Key) -> Observation | None:
        return self._readings.latest.get(pool)

    def direct(self, pool: Key, direction: Direction | None) -> None:
        self._directives.direct(pool, direction)

    def requeue(self, pool: Key, dead: DeadWorkers) -> None:
        self._dead[pool] = dead
        self._has_dead.set()

    def has_user(self, name: str) -> bool:
        return self.settings.user_prefix is None or self._primary.has(name)

    def user_problem(self, name: str) -> Problem | None:
        if (refusal := self._primary.refusals.get(name)) is None:
            return None
        mend = "Check spec.steps, spec.workflows and spec.partition."
        return Problem("BrokerAuthFailed", f"The pool's user cannot be made. {refusal}. {mend}")

    def found_user(self, name: str) -> FoundUser | None:
        found = {} if self.settings.user_prefix is None else self._primary.found
        return None if found is None else found.get(name, FoundUser())

    async def run(self) -> None:
        loops = [self._keep_surveying, self._keep_waking, self._keep_reading]
        loops += [self._keep_directing, self._keep_requeueing]
        if self.settings.user_prefix is not None:
            loops.append(self._keep_users)
            self._wanted.listeners[self.settings.broker] = self._on_users_changed
        try:
            async with asyncio.TaskGroup() as tasks:
                for loop in loops:
                    tasks.create_task(loop())
        finally:
            if self._wanted.listeners.get(self.settings.broker) == self._on_users_changed:
                del self._wanted.listeners[self.settings.broker]
            await self._disconnect()

    async def _attempt(self, part: str, action: Awaitable[Problem | None]) -> bool:
        """Runs one round of a loop, and reports what went wrong. Returns whether all was well."""
        try:
            problem = await action
        except BrokerError as error:
            problem = _explain(error, part)
        except Exception as error:  # a server's odd reply must not stop the other brokers
            problem = internal_error(error)
            if self._problems.get(part) != problem:
                log.exception("broker %s: its %s loop failed", self.settings.broker, part)
        self._problems[part] = problem
        if "survey" in self._problems and self.health != (health := self._assess()):
            self.health = health
            self._listener.health_changed(self.settings.broker)
        return problem is None

    def _assess(self) -> Health:
        return Health(
            next(filter(None, map(self._problems.get, _PARTS)), None),
            self._survey.facts if self._survey else None,
            frozenset(self._ids),
            bool(self._survey and self._survey.ids and not self._problems["survey"]),
            self._primary.found is not None,
            self._node_problems,
        )

    async def _keep_surveying(self) -> NoReturn:
        while True:
            is_well = await self._attempt("survey", self._look_at_server())
            await asyncio.sleep(_SURVEY if is_well else _READ)

    async def _look_at_server(self) -> Problem | None:
        before, found = self._survey, await survey(self.settings.endpoint)
        self._survey = found
        self._ids.extend(found.ids.difference(self._ids))
        if found != before:
            self._placeholders.write_all_soon()
            self._directives.write_all_soon()
            self._users_changed.set()
        if before and (found.run_id is None or found.run_id != before.run_id):
            # The address may lead to another server now, while our connections are to the old one.
            await self._disconnect()
        if found.is_replica:
            return Problem(
                "BrokerUnreachable",
                f"Redis at {self.settings.endpoint} is a replica of {found.primary or 'another'}, "
                "so nothing can be written to it. Have spec.redis.url lead to the primary.",
            )
        return None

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
        if self._may_write():
            await self._placeholders.write(self._for_reading)

    async def _keep_directing(self) -> NoReturn:
        while True:
            if self._may_write():
                await self._attempt("directives", self._directives.write(self._for_reading))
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
        endpoint = replace(self.settings.endpoint, db=dead.database)
        options = LeaseOptions(MANAGER, TIMEOUT, dead.max_stalls, 0, limit_scope=dead.limit_scope)
        queue = self._transport.queue(endpoint, dead.queues, options)
        try:
            for holder in dead.holders:
                if count := await queue.requeue_jobs_of(holder):
                    log.info("%s: requeued %d steps of dead %s", pool, count, holder.instance)
        finally:
            await queue.close()

    async def _keep_users(self) -> NoReturn:
        while True:
            self._users_changed.clear()
            if self._survey is not None:
                await self._attempt("users", self._sync_users(self._survey.other_nodes))
            await asyncio.sleep(_WAKE)  # so that a burst of changes is sent together
            with suppress(TimeoutError):
                async with asyncio.timeout(_USERS - _WAKE):
                    await self._users_changed.wait()

    async def _sync_users(self, others: frozenset[Host]) -> None:
        for host in self._other_nodes.keys() - others:
            await self._other_nodes.pop(host).connection.close()
        for host in others - self._other_nodes.keys():
            self._other_nodes[host] = self._users_on(host)
        primary, *rest = await asyncio.gather(
            self._primary.sync(self._on_users_written),
            *(self._other_nodes[host].sync(lambda _: None) for host in sorted(others)),
            return_exceptions=True,
        )
        self._node_problems = tuple(
            Problem(
                "NodeUnreachable",
                f"Users cannot be put on {host}, so pods could not log in after a failover: "
                f"{error}",
            )
            for host, error in zip(sorted(others), rest, strict=True)
            if error
        )
        if primary:
            raise primary

    def _users_on(self, host: Host | None) -> NodeUsers:
        """None is whichever server the broker's own address leads to."""
        endpoint = self.settings.endpoint.node(host) if host else self.settings.endpoint
        return NodeUsers(
            Connection(endpoint, TIMEOUT), self.settings, self._wanted, self._may_write
        )

    def _on_users_changed(self, names: Collection[str]) -> None:
        for node in (self._primary, *self._other_nodes.values()):
            node.changed(names)
        self._users_changed.set()

    def _on_users_written(self, names: Sequence[str]) -> None:
        self._listener.pools_changed({key for key in map(owner_of, names) if key.namespace})

    async def _disconnect(self) -> None:
        await self._for_waking.close()
        await self._for_reading.close()
        for node in (self._primary, *self._other_nodes.values()):
            await node.connection.close_when_idle()


def _explain(error: BrokerError, part: str) -> Problem:
    if isinstance(error, BrokerUnsupported):
        return Problem("BrokerUnsupported", f"{error}.")
    if isinstance(error, BrokerAuthFailed):
        mend = "Mend the Secret that the broker's spec.redis.credentialsSecretRef names."
        return Problem("BrokerAuthFailed", f"{str(error).rstrip('.')}. {mend}")
    if isinstance(error, BrokerRefused) and part == "users":
        return Problem(
            "AclRefused",
            f"{str(error).partition(', with args')[0]}. Give the operator's user +acl, or set the "
            "broker's isolation to External and make the users elsewhere.",
        )
    mend = "Check that it is running, and the broker's spec.redis."
    return Problem("BrokerUnreachable", f"{str(error).rstrip('.')}. {mend}")
