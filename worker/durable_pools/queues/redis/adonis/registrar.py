"""Tells the engine of a worker or a listener, without the messages ever piling up."""

from collections.abc import Sequence
from uuid import uuid4

from durable_pools.queues.inbox import REGISTRATION_MARK
from durable_pools.queues.redis.adonis import lua
from durable_pools.queues.redis.connection import Connection, Script
from durable_pools.wire.messages import Json, now_ms
from durable_pools.wire.payloads import dumps


class Registrar:
    def __init__(self, connection: Connection, queue: str) -> None:
        self._connection = connection
        self._queue = queue
        self._script = Script(lua("adapter", "register"))
        self._last_ids: dict[int, str] = {}

    async def send(self, messages: Sequence[Json]) -> None:
        arguments: list[str | bytes] = []
        for place, message in enumerate(messages):
            last = self._last_ids.get(place, "")
            self._last_ids[place] = REGISTRATION_MARK + str(uuid4())[len(REGISTRATION_MARK) :]
            arguments += (last, self._last_ids[place], dumps(message))
        await self._connection.run(
            self._script, self._queue, now_ms(), REGISTRATION_MARK, *arguments
        )
