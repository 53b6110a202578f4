"""Opens what a worker and an observer need of a store in memory."""

from collections.abc import Sequence

from durable_pools.queues.layout import Layout
from durable_pools.queues.memory.observer import MemoryObserver
from durable_pools.queues.memory.presence import MemoryPresence
from durable_pools.queues.memory.queue import MemoryQueue
from durable_pools.queues.memory.store import Link, MemoryStore, direct_link
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.protocols import Observer, Presence, Queue


class MemoryBackend:
    """Implements WorkerBackend. Any layout will do, since its names are only text here."""

    def __init__(self, store: MemoryStore, layout: Layout, link: Link = direct_link) -> None:
        self._store = store
        self._layout = layout
        self._link = link

    def queue(self, queues: Sequence[str], options: LeaseOptions) -> Queue:
        return MemoryQueue(self._store, self._link, queues, options)

    def presence(self, options: LeaseOptions) -> Presence:
        return MemoryPresence(self._store, self._link, self._layout, options.instance)

    def observer(self) -> Observer:
        return MemoryObserver(self._store, self._link)
