"""On adonis-queue, the engine receives beats and heartbeats as jobs."""

from collections.abc import Mapping, Sequence
from uuid import uuid4

from durable_pools.queues.adonis import AdonisNames
from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.redis import scripts
from durable_pools.queues.redis.adonis.registrar import Registrar
from durable_pools.queues.redis.backlog import AdonisBacklog
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.presence import RedisPresence
from durable_pools.queues.worker_keys import HEARTBEAT_TTL_SECONDS, row_key, worker_key_rows
from durable_pools.wire.messages import Json, Kind, now_ms

_MAX_ENTRIES = 1000  # in one advertisement, or one call of beats


class AdonisPresence(RedisPresence):
    layout: AdonisNames
    _backlog_type = AdonisBacklog

    def __init__(self, endpoint: Endpoint, layout: Layout, options: LeaseOptions) -> None:
        super().__init__(endpoint, layout, options)
        self._registrar = Registrar(self._connection, self.layout.registrations)

    async def beat(self, beats: Sequence[bytes]) -> None:
        queue = self.layout.queue(Kind.BEAT)
        for at in range(0, len(beats), _MAX_ENTRIES):
            some = beats[at : at + _MAX_ENTRIES]
            ids = sorted(str(uuid4()) for _ in some)
            await self._connection.run(scripts.ADONIS_BEAT, queue, now_ms(), len(ids), *ids, *some)

    async def advertise(self, heartbeats: Mapping[str, bytes], descriptor: bytes | None) -> None:
        """The engine is sent only each full refresh. The keys in Redis are for the operator."""
        if descriptor is not None:
            values = worker_key_rows(self.layout, self._instance, heartbeats, descriptor)
            rows = [
                {"key": key, "value": value.decode(), "ttlMs": HEARTBEAT_TTL_SECONDS * 1000}
                for key, value in values.items()
            ]
            await self._tell("put", rows)
        await super().advertise(heartbeats, None)

    async def withdraw(self, groups: Sequence[str]) -> None:
        await self._tell("remove", [row_key(self.layout, key) for key in self._keys(groups)])
        await super().withdraw(groups)

    async def _tell(self, what: str, entries: Sequence[Json | str]) -> None:
        empty: Json = {"kind": "advertise", "put": [], "remove": []}
        starts = range(0, len(entries), _MAX_ENTRIES)
        await self._registrar.send(
            [empty | {what: entries[at : at + _MAX_ENTRIES]} for at in starts]
        )
