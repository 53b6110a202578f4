"""What the operator does on one broker's Redis, besides the loops that every store has."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from durable_operator.brokers.occupancy import BrokerUsage, KeySearch, Occupancy, Occupant
from durable_operator.brokers.status import Health
from durable_operator.model.identity import owner_of
from durable_operator.model.objects import Key
from durable_operator.model.problems import Problem
from durable_operator.model.users import FoundUser
from durable_operator.pools.observation import DeadWorkers, Watch
from durable_operator.reasons import Reason
from durable_operator.stores.control import ControlListener
from durable_operator.stores.directives import Documents
from durable_operator.stores.loops import StoreLoops
from durable_operator.stores.readings import QueueGroups
from durable_operator.stores.redis.activity import UserActivity
from durable_operator.stores.redis.directives import put_documents
from durable_operator.stores.redis.meter import NamespaceMeter
from durable_operator.stores.redis.node_users import NodeUsers
from durable_operator.stores.redis.observers import RedisObservers
from durable_operator.stores.redis.placeholders import Placeholders
from durable_operator.stores.redis.register import Register
from durable_operator.stores.redis.survey import RedisSurvey, survey
from durable_operator.stores.redis.unserved import UnservedQueues
from durable_operator.stores.store import TIMEOUT_SECONDS, StoreListener, StoreSettings
from durable_operator.stores.wanted_users import WantedUsers
from durable_pools.queues.backlog import Backlog
from durable_pools.queues.errors import (
    BrokerAuthFailed,
    BrokerError,
    BrokerRefused,
    BrokerUnsupported,
)
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.protocols import Queue
from durable_pools.queues.redis.backend import REDIS_TRANSPORTS
from durable_pools.queues.redis.connection import RedisConnection
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.urls import HostPort
from durable_pools.wire.names import Address

_USERS_SECONDS = 1  # between checks of the users
_GATHER_SECONDS = 0.2  # changes to users are gathered for this long, and then sent together
_ACTIVITY_SECONDS = 2  # between looks at what the users are doing
_UNSERVED_SECONDS = 5  # between looks at the queues that no pool serves
_REGISTER_SECONDS = 2  # between tries of a search, or of an entry, that has not settled the matter
_SEARCH_PAUSE_FACTOR = 100  # times as long as it took, before the same search is made again
_MAX_SERVER_IDS = 16  # that are remembered, since the ids change at each restart


class RedisStore(StoreLoops):
    """Implements Store."""

    _for_waking: RedisObservers
    _for_reading: RedisObservers

    def __init__(
        self,
        endpoint: Endpoint,
        settings: StoreSettings,
        listener: StoreListener,
        wanted: WantedUsers,
        may_write: Callable[[], bool],
    ) -> None:
        super().__init__(settings, listener, may_write)
        self._endpoint = endpoint
        self._wanted = wanted
        self._transport = REDIS_TRANSPORTS[settings.transport]
        self._placeholders = Placeholders(self._failures)
        self._directive_keys: dict[int, set[str]] = defaultdict(set)  # by database
        self._for_waking = RedisObservers(self._endpoint, self._transport.observer)
        self._for_reading = RedisObservers(self._endpoint, self._transport.observer)
        self._for_backlogs = RedisObservers(self._endpoint, self._transport.observer)
        self._control = ControlListener(self._endpoint)
        self._activity = UserActivity(self._endpoint)
        self._meter = NamespaceMeter(self._endpoint)
        self._unserved = UnservedQueues()
        self._register = Register(self._endpoint)
        self._registered: set[Occupant] = set()
        self._search: KeySearch | None = None
        self._search_again_at = 0.0
        self._occupancy_changed = asyncio.Event()
        self._primary = self._users_on(None)
        self._other_nodes: dict[HostPort, NodeUsers] = {}
        self._users_changed = asyncio.Event()
        self._survey: RedisSurvey | None = None
        self._ids: deque[str] = deque(maxlen=_MAX_SERVER_IDS)
        self._node_problems: tuple[Problem, ...] = ()

    def watch(self, pool: Key, watch: Watch | None) -> None:
        super().watch(pool, watch)
        self._placeholders.watch(pool, watch)
        self._unserved.watch(pool, watch)

    def occupy(self, occupancy: Occupancy) -> None:
        if occupancy != self._occupancy:
            super().occupy(occupancy)
            self._occupancy_changed.set()

    def has_user(self, name: str) -> bool:
        return self.settings.user_prefix is None or self._primary.has(name)

    def user_problem(self, name: str) -> Problem | None:
        if (refusal := self._primary.refusals.get(name)) is None:
            return None
        fix = "Check spec.steps, spec.workflows and spec.partition."
        return Problem(
            reason=Reason.BROKER_AUTH_FAILED,
            message=f"The pool's user cannot be made. {refusal}. {fix}",
        )

    def found_user(self, name: str) -> FoundUser | None:
        found = {} if self.settings.user_prefix is None else self._primary.found
        return None if found is None else found.get(name, FoundUser())

    async def run(self) -> None:
        loops = [*self._listening_with(self._control), self._keep_watching_users]
        loops += [self._keep_measuring, self._keep_finding_unserved, self._keep_register]
        if self.settings.user_prefix is None:
            await self._run(*loops)
            return
        self._wanted.listeners[self.settings.broker] = self._on_users_changed
        try:
            await self._run(*loops, self._keep_users)
        finally:
            if self._wanted.listeners.get(self.settings.broker) == self._on_users_changed:
                del self._wanted.listeners[self.settings.broker]

    def _health_with(self, problem: Problem | None) -> Health:
        # Where the users are made elsewhere, the operator could hold nobody anyway.
        quotas_off = self._meter.problem if self.settings.user_prefix else None
        return Health(
            problem=problem,
            facts=self._survey.facts if self._survey else None,
            server_ids=frozenset(self._ids),
            identified=bool(self._survey and self._survey.ids and not self._problems["survey"]),
            users_read=self._primary.found is not None,
            node_problems=(*self._node_problems, *filter(None, [self._control.denial, quotas_off])),
            denials=self._activity.denials,
            connected_users=self._activity.connected,
            idle_users=self._activity.idle,
            write_refusal=self._survey.write_refusal if self._survey else None,
            usage=self._usage(),
            search=self._search,
        )

    def _usage(self) -> BrokerUsage | None:
        usage = self._meter.usage
        return usage and replace(usage, unserved=self._unserved.listed)

    async def _survey_server(self) -> Problem | None:
        before = self._survey
        found = await survey(self._endpoint, before)
        self._survey = found
        self._control.primary_id = found.run_id
        self._ids.extend(found.ids.difference(self._ids))
        if found != before:
            self._placeholders.write_all_soon()
            self._directives.write_all_soon()
            self._users_changed.set()
            self._registered.clear()
        if before and (found.run_id is None or found.run_id != before.run_id):
            # The address may lead to another server now, while our connections are to the old one.
            await self._disconnect()
        if found.is_replica:
            return Problem(
                reason=Reason.BROKER_UNREACHABLE,
                message=f"Redis at {self._endpoint} is a replica of {found.primary or 'another'}, "
                "so nothing can be written to it. Point spec.redis.url at the primary.",
            )
        return None

    async def _read(self, is_round: bool) -> None:
        await super()._read(is_round)
        if self._may_write():
            await self._placeholders.write(self._for_reading)

    async def _have_jobs(self, groups: QueueGroups) -> dict[int, list[bool]]:
        if len(groups) > 1:
            return await self._for_waking.have_jobs(groups)
        return await super()._have_jobs(groups)  # which needs no right to SELECT

    async def _put_documents(self, database: int, documents: Documents) -> None:
        connection = self._for_reading.of(database).connection
        await put_documents(connection, documents, self._directive_keys[database])

    def _open_queue(self, dead: DeadWorkers, options: LeaseOptions) -> Queue:
        endpoint = replace(self._endpoint, db=dead.database)
        return self._transport.queue(endpoint, dead.queues, options)

    def _backlog_of(self, database: int) -> Backlog:
        return self._transport.backlog(self._for_backlogs.of(database).connection)

    async def _keep_measuring(self) -> NoReturn:
        pause = 0.0

        async def step() -> None:
            nonlocal pause
            pause = await self._meter.step(self._occupancy)

        while True:
            succeeded = await self._attempt("measure", step())
            await asyncio.sleep(pause if succeeded else _GATHER_SECONDS)

    async def _keep_finding_unserved(self) -> NoReturn:
        meter = self._meter
        while True:
            await asyncio.sleep(_UNSERVED_SECONDS)
            if meter.usage:
                looking = self._unserved.look(meter.censuses, meter.owners, self._for_backlogs)
                await self._attempt("unserved", looking)

    async def _keep_register(self) -> NoReturn:
        while True:
            self._occupancy_changed.clear()
            await self._attempt("search", self._search_for(self._occupancy.unplaced))
            await self._attempt("register", self._enter_occupants())
            with suppress(TimeoutError):
                async with asyncio.timeout(_REGISTER_SECONDS):
                    await self._occupancy_changed.wait()

    async def _search_for(self, addresses: frozenset[Address]) -> None:
        began = time.monotonic()
        if not addresses:
            self._search = None
        elif not self._search or self._search.asked != addresses or began >= self._search_again_at:
            self._search = await self._register.search(addresses)
            self._search_again_at = began + _SEARCH_PAUSE_FACTOR * (time.monotonic() - began)

    async def _enter_occupants(self) -> None:
        wanted = {each for each in self._occupancy.occupants if each.entry is not None}
        if (missing := wanted - self._registered) and self._may_write():
            await self._register.enter(missing)
            self._registered |= missing
        self._registered &= wanted

    async def _keep_watching_users(self) -> NoReturn:
        while True:
            await asyncio.sleep(_ACTIVITY_SECONDS)
            users = self._wanted.of(self.settings.broker)
            await self._attempt("activity", self._activity.look(users))

    async def _keep_users(self) -> NoReturn:
        while True:
            self._users_changed.clear()
            if self._survey is not None:
                await self._attempt("users", self._sync_users(self._survey.other_nodes))
            await asyncio.sleep(_GATHER_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(_USERS_SECONDS - _GATHER_SECONDS):
                    await self._users_changed.wait()

    async def _sync_users(self, others: frozenset[HostPort]) -> None:
        for host in self._other_nodes.keys() - others:
            await self._other_nodes.pop(host).connection.close()
        for host in others - self._other_nodes.keys():
            self._other_nodes[host] = self._users_on(host)
        primary, *rest = await asyncio.gather(
            self._primary.sync(self._on_users_written),
            *(self._other_nodes[host].sync(lambda _: None) for host in sorted(others)),
            return_exceptions=True,
        )
        unreachable = (
            Problem(
                reason=Reason.NODE_UNREACHABLE,
                message=f"Users cannot be put on {host}, so pods could not log in after a "
                f"failover: {error}",
            )
            for host, error in zip(sorted(others), rest, strict=True)
            if error
        )
        problems = [*unreachable, *self._primary.problems(is_primary=True)]
        for host in sorted(others):
            problems += self._other_nodes[host].problems(is_primary=False)
        self._node_problems = tuple(problems)
        if primary:
            raise primary

    def _users_on(self, host: HostPort | None) -> NodeUsers:
        """None means whichever server the broker's own address leads to."""
        endpoint = self._endpoint.node(host) if host else self._endpoint
        return NodeUsers(
            RedisConnection(endpoint, TIMEOUT_SECONDS), self.settings, self._wanted, self._may_write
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
        await self._for_backlogs.close()
        await self._activity.close()
        await self._meter.connection.close_when_idle()
        for node in (self._primary, *self._other_nodes.values()):
            await node.connection.close_when_idle()

    def _explain(self, error: BrokerError, loop_name: str) -> Problem:
        if isinstance(error, BrokerUnsupported):
            return Problem(reason=Reason.BROKER_UNSUPPORTED, message=f"{error}.")
        if isinstance(error, BrokerAuthFailed):
            fix = "Correct the Secret that the broker's spec.redis.credentialsSecretRef names."
            return Problem(
                reason=Reason.BROKER_AUTH_FAILED, message=f"{str(error).rstrip('.')}. {fix}"
            )
        if isinstance(error, BrokerRefused) and loop_name == "users":
            return Problem(
                reason=Reason.ACL_REFUSED,
                message=f"{str(error).partition(', with args')[0]}. Give the operator's user "
                "+acl, or set the broker's isolation to External and make the users elsewhere.",
            )
        fix = "Check that it is running, and the broker's spec.redis."
        return Problem(reason=Reason.BROKER_UNREACHABLE, message=f"{str(error).rstrip('.')}. {fix}")
