"""On the adapter, beats and advertisements are jobs for the engine."""

from collections.abc import Mapping, Sequence
from uuid import uuid4

from durable_pools.queues.adonis import lua
from durable_pools.queues.adonis.layout import AdonisLayout
from durable_pools.queues.adonis.registrar import Registrar
from durable_pools.queues.endpoint import Endpoint
from durable_pools.queues.link import Script
from durable_pools.queues.presence import KEY_LIFE_SECONDS, Presence
from durable_pools.wire.messages import Json, Kind, now_ms

_MAX_ENTRIES = 1000  # in one advertisement


class AdonisPresence(Presence):
    layout: AdonisLayout

    def __init__(self, endpoint: Endpoint, layout: AdonisLayout, patience: float) -> None:
        super().__init__(endpoint, layout, patience)
        self._registrar = Registrar(self._link, layout.registrations)
        self._beat = Script(lua("adapter", "beat"))

    async def beat(self, beats: Sequence[bytes]) -> None:
        ids = sorted(str(uuid4()) for _ in beats)
        arguments = (part for pair in zip(ids, beats, strict=True) for part in pair)
        await self._link.run(self._beat, self.layout.queue(Kind.BEAT), now_ms(), *arguments)

    async def advertise(
        self, heartbeats: Mapping[str, bytes], descriptors: Mapping[str, bytes]
    ) -> None:
        """The engine gets only the full rounds. The keys in Redis are for the operator."""
        if descriptors:
            life = KEY_LIFE_SECONDS * 1000
            rows = [
                {"key": self._row(key), "value": value.decode(), "ttlMs": life}
                for key, value in (*heartbeats.items(), *descriptors.items())
            ]
            await self._tell("put", rows)
        await super().advertise(heartbeats, {})

    async def withdraw(self, keys: Sequence[str]) -> None:
        await self._tell("remove", [self._row(key) for key in keys])
        await super().withdraw(keys)

    def _row(self, key: str) -> str:
        return key.removeprefix(self.layout.address.key_prefix)

    async def _tell(self, what: str, entries: Sequence[Json | str]) -> None:
        empty: Json = {"kind": "advertise", "put": [], "remove": []}
        starts = range(0, len(entries), _MAX_ENTRIES)
        await self._registrar.send(
            [empty | {what: entries[at : at + _MAX_ENTRIES]} for at in starts]
        )
