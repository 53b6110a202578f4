"""On the adapter, beats and advertisements are jobs for the engine."""

from collections.abc import Mapping, Sequence
from uuid import uuid4

from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.redis.adonis import lua
from durable_pools.queues.redis.adonis.layout import AdonisLayout
from durable_pools.queues.redis.adonis.registrar import Registrar
from durable_pools.queues.redis.connection import Script
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.presence import KEY_LIFE_SECONDS, RedisPresence
from durable_pools.wire.messages import Json, Kind, now_ms

_MAX_ENTRIES = 1000  # in one advertisement


class AdonisPresence(RedisPresence):
    layout: AdonisLayout

    def __init__(self, endpoint: Endpoint, layout: Layout, options: LeaseOptions) -> None:
        super().__init__(endpoint, layout, options)
        self._registrar = Registrar(self._connection, self.layout.registrations)
        self._beat = Script(lua("adapter", "beat"))

    async def beat(self, beats: Sequence[bytes]) -> None:
        ids = sorted(str(uuid4()) for _ in beats)
        arguments = (part for pair in zip(ids, beats, strict=True) for part in pair)
        await self._connection.run(self._beat, self.layout.queue(Kind.BEAT), now_ms(), *arguments)

    async def advertise(self, heartbeats: Mapping[str, bytes], descriptor: bytes | None) -> None:
        """The engine gets only the full rounds. The keys in Redis are for the operator."""
        if descriptor is not None:
            life = KEY_LIFE_SECONDS * 1000
            rows = [
                {"key": self._row(key), "value": value.decode(), "ttlMs": life}
                for key, value in self._by_key(heartbeats, descriptor).items()
            ]
            await self._tell("put", rows)
        await super().advertise(heartbeats, None)

    async def withdraw(self, tokens: Sequence[str]) -> None:
        await self._tell("remove", [self._row(key) for key in self._keys(tokens)])
        await super().withdraw(tokens)

    def _row(self, key: str) -> str:
        return key.removeprefix(self.layout.address.key_prefix)

    async def _tell(self, what: str, entries: Sequence[Json | str]) -> None:
        empty: Json = {"kind": "advertise", "put": [], "remove": []}
        starts = range(0, len(entries), _MAX_ENTRIES)
        await self._registrar.send(
            [empty | {what: entries[at : at + _MAX_ENTRIES]} for at in starts]
        )
