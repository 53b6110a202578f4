"""On the adapter, beats and advertisements are jobs for the engine."""

import json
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
from durable_pools.wire.descriptor import split_by_token
from durable_pools.wire.messages import Json, Kind, now_ms
from durable_pools.wire.payloads import dumps

_MAX_ENTRIES = 1000  # in one advertisement, or one call of beats
_WHOLE_DESCRIPTORS_BYTES = 128 * 1024  # in one round


class AdonisPresence(RedisPresence):
    layout: AdonisLayout

    def __init__(self, endpoint: Endpoint, layout: Layout, options: LeaseOptions) -> None:
        super().__init__(endpoint, layout, options)
        self._registrar = Registrar(self._connection, self.layout.registrations)
        self._beat = Script(lua("adapter", "beat"))

    async def beat(self, beats: Sequence[bytes]) -> None:
        queue = self.layout.queue(Kind.BEAT)
        for at in range(0, len(beats), _MAX_ENTRIES):
            some = beats[at : at + _MAX_ENTRIES]
            ids = sorted(str(uuid4()) for _ in some)
            await self._connection.run(self._beat, queue, now_ms(), len(ids), *ids, *some)

    async def advertise(self, heartbeats: Mapping[str, bytes], descriptor: bytes | None) -> None:
        """The engine gets only the full rounds. The keys in Redis are for the operator."""
        if descriptor is not None:
            layout, instance, values = self.layout, self._instance, {}
            for token, own in self._descriptors(list(heartbeats), descriptor).items():
                values[layout.heartbeat_key(token, instance)] = heartbeats[token]
                values[layout.descriptor_key(token, instance)] = own
            rows = [
                {"key": self._row(key), "value": value.decode(), "ttlMs": KEY_LIFE_SECONDS * 1000}
                for key, value in values.items()
            ]
            await self._tell("put", rows)
        await super().advertise(heartbeats, None)

    async def withdraw(self, tokens: Sequence[str]) -> None:
        await self._tell("remove", [self._row(key) for key in self._keys(tokens)])
        await super().withdraw(tokens)

    def _descriptors(self, tokens: Sequence[str], descriptor: bytes) -> dict[str, bytes]:
        """The engine's rows cannot be extended, only written again. So that the traffic does not
        grow with the square of the names, a worker with many lists under each token only its own.
        The engine routes by the rest of a descriptor, which is the same in all.
        """
        if len(descriptor) * len(tokens) <= _WHOLE_DESCRIPTORS_BYTES:
            return dict.fromkeys(tokens, descriptor)
        parts = split_by_token(json.loads(descriptor), self.layout.tokens)
        return {token: dumps(parts[token]) if token in parts else descriptor for token in tokens}

    def _row(self, key: str) -> str:
        return key.removeprefix(self.layout.address.key_prefix)

    async def _tell(self, what: str, entries: Sequence[Json | str]) -> None:
        empty: Json = {"kind": "advertise", "put": [], "remove": []}
        starts = range(0, len(entries), _MAX_ENTRIES)
        await self._registrar.send(
            [empty | {what: entries[at : at + _MAX_ENTRIES]} for at in starts]
        )
