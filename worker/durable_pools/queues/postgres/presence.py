"""Implements Presence on PostgreSQL."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence

from durable_pools.logs import ThrottledLog
from durable_pools.queues.errors import BrokerError
from durable_pools.queues.jobs import Message
from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.postgres import values
from durable_pools.queues.postgres.backlog import PostgresBacklog
from durable_pools.queues.postgres.connection import Statement
from durable_pools.queues.postgres.errors import TableUnusable
from durable_pools.queues.postgres.layout import own_queue
from durable_pools.queues.postgres.messages import BeatGate, Ids, add
from durable_pools.queues.postgres.second_server import SECOND_SERVER_TIMEOUT_SECONDS
from durable_pools.queues.postgres.sharing import ConnectionGroup, SharedConnection
from durable_pools.queues.postgres.worker_keys import WorkerKeys
from durable_pools.queues.protocols import ControlPlane
from durable_pools.queues.worker_keys import HEARTBEAT_TTL_SECONDS, STARTING_TTL_SECONDS
from durable_pools.wire.directives import MAX_DIRECTIVES_BYTES
from durable_pools.wire.messages import Kind

log = logging.getLogger(__name__)

_CONTROL_RETRY_SECONDS = 10  # for which no broadcast is tried after one has failed


class PostgresPresence:
    """Control messages travel on a separate control plane. Without one, there are none."""

    def __init__(
        self,
        connections: ConnectionGroup,
        control_plane: ControlPlane | None,
        layout: Layout,
        options: LeaseOptions,
    ) -> None:
        self._layout = layout
        self._instance = options.instance
        self._connection = SharedConnection(connections, options.timeout, is_spare=True)
        self._worker_keys = WorkerKeys(self._connection, layout, options.instance)
        self.backlog = PostgresBacklog(self._connection)
        self._beats = BeatGate(self._connection)
        self._ids = Ids()
        self._control_plane = control_plane
        self.control = control_plane.feed() if control_plane else _Silence()
        self._broadcast_at = 0.0
        self._throttled = ThrottledLog(log)

    async def server_id(self) -> str:
        ((started,),) = await self._connection.fetch("server_id")
        return str(started)

    async def announce_starting(self, group: str) -> None:
        key = self._layout.starting_key(group, self._instance)
        try:
            await self._connection.run([values.put({key: b"1"}, STARTING_TTL_SECONDS)])
        finally:  # an app can take minutes to load, and a pod that is ready may need the connection
            await self._connection.close_when_idle()

    async def advertise(self, heartbeats: Mapping[str, bytes], descriptor: bytes | None) -> None:
        """The operator reads our own rows, because the engine's table of workers may not exist."""
        key = self._layout.heartbeat_key
        by_key = {key(group, self._instance): heartbeat for group, heartbeat in heartbeats.items()}
        statements = [values.put(by_key, HEARTBEAT_TTL_SECONDS)]
        if descriptor is not None:
            queue = own_queue(self._layout.queue(Kind.RESULT))
            statements.append(Statement("expire_values", {"queue": queue}))
        await self._connection.run(statements)
        await self._worker_keys.advertise(heartbeats, descriptor)

    async def withdraw(self, groups: Sequence[str]) -> None:
        keys = [self._layout.heartbeat_key(group, self._instance) for group in groups]
        await self._connection.run([values.remove(keys)])
        await self._worker_keys.withdraw(groups)

    async def directives(self, key: str) -> bytes | None:
        try:
            (document,) = await values.get(self._connection, [key], MAX_DIRECTIVES_BYTES)
        except TableUnusable as error:  # no job can be claimed either, so the worker must wait
            raise BrokerError(str(error)) from None
        if isinstance(document, int):
            raise ValueError(f"it is over {MAX_DIRECTIVES_BYTES} bytes")
        return document

    async def beat(self, beats: Sequence[bytes]) -> None:
        if await self._beats.is_open(queue := self._layout.queue(Kind.BEAT)):
            messages = [Message(Kind.BEAT, queue, beat) for beat in beats]
            await self._connection.run([add(messages, [self._ids.next() for _ in beats])])

    async def broadcast(self, messages: Sequence[bytes]) -> None:
        if self._control_plane is None or time.monotonic() < self._broadcast_at:
            return
        try:
            async with asyncio.timeout(SECOND_SERVER_TIMEOUT_SECONDS):
                await self._control_plane.broadcast(messages)
        except (BrokerError, TimeoutError) as error:
            self._broadcast_at = time.monotonic() + _CONTROL_RETRY_SECONDS
            why = str(error) or "Redis gave no answer"
            self._throttled.warn("outage", f"live events are not being published: {why}")

    async def close(self) -> None:
        await self._connection.close()
        await self.control.close()
        if self._control_plane:
            await self._control_plane.close()


class _Silence:
    """A ControlFeed on which nothing ever comes."""

    channel = ""

    async def open(self) -> None:
        pass

    async def next(self) -> bytes:
        return await asyncio.Future[bytes]()

    async def close(self) -> None:
        pass
