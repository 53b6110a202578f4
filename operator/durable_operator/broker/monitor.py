"""All that the operator does on one broker. It has its own tasks, so it can hold up no other."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn, Protocol

from durable_operator.broker.readings import PATIENCE, Readings
from durable_operator.broker.survey import Survey, survey
from durable_operator.broker.users import NodeUsers
from durable_operator.plan.objects import Key
from durable_operator.plan.pool import Plan
from durable_operator.plan.problems import Problem
from durable_operator.plan.users import User
from durable_pools.queues.errors import (
    BrokerAuthFailed,
    BrokerError,
    BrokerRefused,
    BrokerUnsupported,
)
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.redis.connection import Command, Connection
from durable_pools.queues.redis.endpoint import Endpoint, Host
from durable_pools.queues.transports import TRANSPORTS
from durable_pools.wire.messages import now_ms

log = logging.getLogger(__name__)

# Seconds.
_PULSE = 0.2
_READ = 1
_SURVEY = 2
_PLACEHOLDER_EVERY = 10
_PLACEHOLDER_LIFE = 600  # outlasts a failover, and an upgrade that goes badly


class Listener(Protocol):
    def mark(self, *pools: Key) -> None: ...

    def restructure(self) -> None: ...


class Monitor:
    def __init__(
        self,
        endpoint: Endpoint,
        transport: str,
        user_prefix: str | None,
        listener: Listener,
        may_write: Callable[[], bool],
    ) -> None:
        """With no `user_prefix`, users are somebody else's business."""
        self.settings = (endpoint, transport, user_prefix)
        self._endpoint, self._transport = endpoint, TRANSPORTS[transport]
        self._user_prefix = user_prefix
        self._listener = listener
        self._may_write = may_write
        self._connection = Connection(endpoint, PATIENCE)
        self._nodes: dict[Host | None, NodeUsers] = {}  # None is the primary
        self._users: tuple[Mapping[str, User], bool] | None = None
        self._users_changed = asyncio.Event()
        self._placeholders: set[tuple[int, str]] = set()
        self._placeholders_at = 0.0
        self._burials: dict[Key, Plan] = {}
        self._problems: dict[str, Problem | None] = {}
        self.readings = Readings(endpoint, self._transport.observer, listener.mark)
        self.survey: Survey | None = None
        self.names = {str(endpoint)}  # by which its server is known, in this life and earlier ones
        self.node_problems: list[Problem] = []

    @property
    def has_looked(self) -> bool:
        return "survey" in self._problems

    @property
    def problem(self) -> Problem | None:
        return next(filter(None, map(self._problems.get, ("survey", "read", "users"))), None)

    def has_user(self, name: str) -> bool:
        return self._user_prefix is None or (None in self._nodes and self._nodes[None].has(name))

    def want_users(self, users: Mapping[str, User], sweep: bool) -> None:
        if self._users != (users, sweep):
            self._users = (users, sweep)
            self._users_changed.set()

    def bury(self, plan: Plan) -> None:
        self._burials[plan.pool.meta.key] = plan

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep_surveying())
                tasks.create_task(self._keep_reading())
                if self._user_prefix is not None:
                    tasks.create_task(self._keep_users(self._user_prefix))
        finally:
            await self.readings.close()
            for connection in (
                self._connection,
                *(node.connection for node in self._nodes.values()),
            ):
                await connection.close()

    async def _attempt(self, part: str, action: Awaitable[object]) -> None:
        """Notes what is wrong with this part of the work, if that has changed."""
        try:
            await action
            problem = None
        except BrokerError as error:
            problem = _explain(error, part)
        if part not in self._problems or self._problems[part] != problem:
            self._problems[part] = problem
            self._listener.restructure()
            self._listener.mark(*self.readings.watches)

    async def _keep_surveying(self) -> NoReturn:
        while True:
            await self._attempt("survey", self._survey())
            await asyncio.sleep(_READ if self._problems["survey"] else _SURVEY)

    async def _survey(self) -> None:
        found = await survey(self._connection)
        if found != self.survey:
            self.survey = found
            self.names.update(filter(None, [found.run_id]))
            self._placeholders_at = 0
            self._users_changed.set()
            self._listener.restructure()

    async def _keep_reading(self) -> NoReturn:
        read_at = 0.0
        while True:
            began = time.monotonic()
            everything = began >= read_at or self._problems.get("read") is not None
            if everything:
                read_at = began + _READ - _PULSE / 2
            await self._attempt("read", self._read(everything))
            await asyncio.sleep(max(_PULSE - (time.monotonic() - began), _PULSE / 4))

    async def _read(self, everything: bool) -> None:
        try:
            await (self.readings.read_all() if everything else self.readings.read_stirring())
        except BrokerError:
            self.readings.latest.clear()
            raise
        if self._may_write():
            await self._bury()
            if everything:
                await self._stand_in()

    async def _bury(self) -> None:
        while self._burials:
            key, plan = self._burials.popitem()
            assert plan.watch is not None
            terms = LeaseOptions("durable-operator", PATIENCE, plan.pool.spec.worker.max_stalls, 0)
            queues = [query.queue for query in plan.watch.queries]
            endpoint = replace(self._endpoint, db=plan.watch.database)
            consumer = self._transport.queue(endpoint, queues, terms)
            try:
                for holder in plan.dead:
                    with suppress(BrokerRefused):  # a read-only login; the leases will run out
                        if requeued := await consumer.requeue_jobs_of(holder):
                            log.info(
                                "%s: requeued %d steps of dead %s", key, requeued, holder.instance
                            )
            finally:
                await consumer.close()

    async def _stand_in(self) -> None:
        """The engine refuses to start a Python workflow that has no heartbeat key."""
        watches = self.readings.watches.values()
        wanted = {(watch.database, key) for watch in watches for key in watch.placeholder_keys}
        if wanted == self._placeholders and time.monotonic() < self._placeholders_at:
            return
        value = f'{{"ts":{now_ms()}}}'
        commands: dict[int, list[Command]] = {}
        for database, key in wanted | self._placeholders:
            keep = (database, key) in wanted
            command = ("SET", key, value, "EX", _PLACEHOLDER_LIFE) if keep else ("DEL", key)
            commands.setdefault(database, []).append(command)
        for database, batch in commands.items():
            replies = await self.readings.connection(database).attempt(batch)
            if refusal := next((r for r in replies if isinstance(r, BrokerRefused)), None):
                log.warning("workflows cannot be started while their pool has no pod: %s", refusal)
        self._placeholders, self._placeholders_at = wanted, time.monotonic() + _PLACEHOLDER_EVERY

    async def _keep_users(self, prefix: str) -> NoReturn:
        while True:
            self._users_changed.clear()
            if self._users is not None and self.survey is not None:
                others = self.survey.replicas | self.survey.guarded_sentinels
                for gone in self._nodes.keys() - {None, *others}:
                    await self._nodes.pop(gone).connection.close()
                for host in {None, *others} - self._nodes.keys():
                    endpoint = self._endpoint if host is None else self._endpoint.node(host)
                    self._nodes[host] = NodeUsers(
                        Connection(endpoint, PATIENCE), prefix, self._may_write
                    )
                primary = self._sync_primary()
                _, *troubles = await asyncio.gather(primary, *map(self._sync_other, sorted(others)))
                if self.node_problems != (problems := list(filter(None, troubles))):
                    self.node_problems = problems
                    self._listener.restructure()
            await asyncio.sleep(_PULSE)  # so that a burst of changes is sent together
            with suppress(TimeoutError):
                async with asyncio.timeout(_READ - _PULSE):
                    await self._users_changed.wait()

    async def _sync_primary(self) -> None:
        assert self._users is not None
        await self._attempt("users", self._nodes[None].sync(*self._users))

    async def _sync_other(self, host: Host) -> Problem | None:
        assert self._users is not None
        try:
            await self._nodes[host].sync(*self._users)
        except BrokerError as error:
            message = (
                f"Users cannot be put on {host}, so pods could not log in after a failover: {error}"
            )
            return Problem("NodeUnreachable", message)
        return None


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
