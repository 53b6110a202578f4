"""Implements Presence and Feed on a store in memory."""

import asyncio
from collections.abc import Mapping, Sequence

from durable_pools.queues.layout import Layout
from durable_pools.queues.memory.backlog import MemoryBacklog
from durable_pools.queues.memory.store import Link, MemoryStore
from durable_pools.queues.worker_keys import HEARTBEAT_TTL_SECONDS, STARTING_TTL_SECONDS
from durable_pools.wire.messages import Kind


class MemoryFeed:
    def __init__(self, store: MemoryStore, link: Link, channel: str) -> None:
        self.channel = channel
        self._listeners = store.listeners[channel]
        self._link = link
        self._unread: asyncio.Queue[bytes] = asyncio.Queue()

    async def open(self) -> None:
        await self.close()
        self._unread = asyncio.Queue()
        await self._link(lambda: self._listeners.append(self._hear))

    async def next(self) -> bytes:
        message = await self._unread.get()
        return await self._link(lambda: message)

    async def close(self) -> None:
        if self._hear in self._listeners:
            self._listeners.remove(self._hear)

    def _hear(self, message: bytes) -> None:
        self._unread.put_nowait(message)


class MemoryPresence:
    """Beats are published on a channel that has the name of the layout's queue of beats."""

    def __init__(self, store: MemoryStore, link: Link, layout: Layout, instance: str) -> None:
        self.control = MemoryFeed(store, link, layout.control_channel)
        self.backlog = MemoryBacklog(store, link)
        self._store = store
        self._link = link
        self._layout = layout
        self._instance = instance
        self._beat_channel = layout.queue(Kind.BEAT)

    async def server_id(self) -> str:
        return "memory"  # it never restarts

    async def announce_starting(self, group: str) -> None:
        key = self._layout.starting_key(group, self._instance)
        await self._link(lambda: self._store.put(key, b"1", STARTING_TTL_SECONDS))

    async def advertise(self, heartbeats: Mapping[str, bytes], descriptor: bytes | None) -> None:
        def write() -> None:
            for group, heartbeat in heartbeats.items():
                key = self._layout.heartbeat_key(group, self._instance)
                self._store.put(key, heartbeat, HEARTBEAT_TTL_SECONDS)
                if descriptor is not None:
                    key = self._layout.descriptor_key(group, self._instance)
                    self._store.put(key, descriptor, HEARTBEAT_TTL_SECONDS)

        await self._link(write)

    async def withdraw(self, groups: Sequence[str]) -> None:
        kinds = (self._layout.heartbeat_key, self._layout.descriptor_key)
        keys = [key(group, self._instance) for group in groups for key in kinds]
        await self._link(lambda: list(map(self._store.remove, keys)))

    async def directives(self, key: str) -> bytes | None:
        return await self._link(lambda: self._store.get(key))

    async def beat(self, beats: Sequence[bytes]) -> None:
        await self._publish(self._beat_channel, beats)

    async def broadcast(self, messages: Sequence[bytes]) -> None:
        await self._publish(self._layout.control_channel, messages)

    async def close(self) -> None:
        await self.control.close()

    async def _publish(self, channel: str, messages: Sequence[bytes]) -> None:
        await self._link(lambda: self._store.publish(channel, *messages))
