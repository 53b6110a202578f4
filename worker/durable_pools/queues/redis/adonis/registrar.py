"""Registers a worker or an inbox with the engine.

Some engines never read these messages, so each one replaces its sender's last.
"""

from collections.abc import Sequence
from uuid import uuid4

from durable_pools.queues.adonis import REGISTRATION_ID_PREFIX
from durable_pools.queues.redis import scripts
from durable_pools.queues.redis.connection import RedisConnection
from durable_pools.wire.messages import Json, now_ms
from durable_pools.wire.payloads import dumps


class Registrar:
    def __init__(self, connection: RedisConnection, queue: str) -> None:
        self._connection = connection
        self._queue = queue
        self._last_ids: dict[int, str] = {}

    async def send(self, messages: Sequence[Json]) -> None:
        arguments: list[str | bytes] = []
        for place, message in enumerate(messages):
            last = self._last_ids.get(place, "")
            self._last_ids[place] = (
                REGISTRATION_ID_PREFIX + str(uuid4())[len(REGISTRATION_ID_PREFIX) :]
            )
            arguments += (last, self._last_ids[place], dumps(message))
        await self._connection.run(scripts.ADONIS_REGISTER, self._queue, now_ms(), *arguments)
