"""What the operator does on one broker's Redis, besides the loops that every store has."""

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from durable_operator.brokers.status import Health
from durable_operator.model.identity import owner_of
from durable_operator.model.objects import Key
from durable_operator.model.problems import Problem
from durable_operator.model.users import FoundUser
from durable_operator.pools.observation import DeadWorkers, Watch
from durable_operator.stores.directives import Documents
from durable_operator.stores.loops import StoreLoops
from durable_operator.stores.redis.directives import put_documents
from durable_operator.stores.redis.node_users import NodeUsers
from durable_operator.stores.redis.observers import RedisObservers
from durable_operator.stores.redis.placeholders import Placeholders
from durable_operator.stores.redis.survey import Survey, survey
from durable_operator.stores.store import TIMEOUT, Listener, StoreSettings
from durable_operator.stores.wanted_users import WantedUsers
from durable_pools.queues.errors import (
    BrokerAuthFailed,
    BrokerError,
    BrokerRefused,
    BrokerUnsupported,
)
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.protocols import Queue
from durable_pools.queues.redis.connection import Connection
from durable_pools.queues.redis.endpoint import Endpoint, Host
from durable_pools.queues.transports import TRANSPORTS

# Seconds.
_USERS = 1  # between rounds of their loop
_BURST = 0.2  # for which changes to users are gathered, to be sent together

_MOST_IDS = 16  # that are remembered of the server


class RedisStore(StoreLoops):
    """Implements Store."""

    _for_waking: RedisObservers
    _for_reading: RedisObservers

    def __init__(
        self,
        settings: StoreSettings,
        listener: Listener,
        wanted: WantedUsers,
        may_write: Callable[[], bool],
    ) -> None:
        super().__init__(settings, listener, may_write)
        assert isinstance(settings.endpoint, Endpoint)
        self._endpoint = settings.endpoint
        self._wanted = wanted
        self._transport = TRANSPORTS[settings.transport]
        self._placeholders = Placeholders()
        self._for_waking = RedisObservers(self._endpoint, self._transport.observer)
        self._for_reading = RedisObservers(self._endpoint, self._transport.observer)
        self._primary = self._users_on(None)
        self._other_nodes: dict[Host, NodeUsers] = {}
        self._users_changed = asyncio.Event()
        self._survey: Survey | None = None
        self._ids: deque[str] = deque(maxlen=_MOST_IDS)
        self._node_problems: tuple[Problem, ...] = ()

    def watch(self, pool: Key, watch: Watch | None) -> None:
        super().watch(pool, watch)
        self._placeholders.watch(pool, watch)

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
        if self.settings.user_prefix is None:
            await self._run()
            return
        self._wanted.listeners[self.settings.broker] = self._on_users_changed
        try:
            await self._run(self._keep_users)
        finally:
            if self._wanted.listeners.get(self.settings.broker) == self._on_users_changed:
                del self._wanted.listeners[self.settings.broker]

    def _assess(self, problem: Problem | None) -> Health:
        return Health(
            problem,
            self._survey.facts if self._survey else None,
            frozenset(self._ids),
            bool(self._survey and self._survey.ids and not self._problems["survey"]),
            self._primary.found is not None,
            self._node_problems,
        )

    async def _look_at_server(self) -> Problem | None:
        before, found = self._survey, await survey(self._endpoint)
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
                f"Redis at {self._endpoint} is a replica of {found.primary or 'another'}, "
                "so nothing can be written to it. Have spec.redis.url lead to the primary.",
            )
        return None

    async def _read(self, is_round: bool) -> None:
        await super()._read(is_round)
        if self._may_write():
            await self._placeholders.write(self._for_reading)

    async def _put_documents(self, database: int, documents: Documents) -> None:
        await put_documents(self._for_reading.of(database).connection, documents)

    def _open_queue(self, dead: DeadWorkers, options: LeaseOptions) -> Queue:
        endpoint = replace(self._endpoint, db=dead.database)
        return self._transport.queue(endpoint, dead.queues, options)

    async def _keep_users(self) -> NoReturn:
        while True:
            self._users_changed.clear()
            if self._survey is not None:
                await self._attempt("users", self._sync_users(self._survey.other_nodes))
            await asyncio.sleep(_BURST)
            with suppress(TimeoutError):
                async with asyncio.timeout(_USERS - _BURST):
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
        endpoint = self._endpoint.node(host) if host else self._endpoint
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

    def _explain(self, error: BrokerError, part: str) -> Problem:
        if isinstance(error, BrokerUnsupported):
            return Problem("BrokerUnsupported", f"{error}.")
        if isinstance(error, BrokerAuthFailed):
            mend = "Mend the Secret that the broker's spec.redis.credentialsSecretRef names."
            return Problem("BrokerAuthFailed", f"{str(error).rstrip('.')}. {mend}")
        if isinstance(error, BrokerRefused) and part == "users":
            return Problem(
                "AclRefused",
                f"{str(error).partition(', with args')[0]}. Give the operator's user +acl, or set "
                "the broker's isolation to External and make the users elsewhere.",
            )
        mend = "Check that it is running, and the broker's spec.redis."
        return Problem("BrokerUnreachable", f"{str(error).rstrip('.')}. {mend}")
