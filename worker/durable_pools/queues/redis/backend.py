"""Opens the classes of whichever transport an address has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.protocols import ControlPlane, Feed, Inspector, Presence, Queue
from durable_pools.queues.redis.adonis.feeds import RedisInbox
from durable_pools.queues.redis.adonis.presence import AdonisPresence
from durable_pools.queues.redis.adonis.queue import AdonisQueue
from durable_pools.queues.redis.backlog import AdonisBacklog, BullBacklog, RedisBacklog
from durable_pools.queues.redis.bullmq.feeds import tenant_feed
from durable_pools.queues.redis.bullmq.presence import BullPresence
from durable_pools.queues.redis.bullmq.queue import BullQueue
from durable_pools.queues.redis.control import RedisControlPlane
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.inspector import RedisInspector
from durable_pools.queues.redis.observer import AdonisObserver, BullObserver, RedisObserver
from durable_pools.queues.redis.search import AdonisFinder, BullFinder, RedisFinder
from durable_pools.wire.names import ADONIS_QUEUE, BULLMQ


@dataclass(frozen=True, kw_only=True)
class RedisTransport:
    """The implementation of each protocol for one transport."""

    queue: Callable[[Endpoint, Sequence[str], LeaseOptions], Queue]
    presence: Callable[[Endpoint, Layout, LeaseOptions], Presence]
    observer: type[RedisObserver]
    finder: type[RedisFinder]
    backlog: type[RedisBacklog]
    tenant_feed: Callable[[Endpoint, Layout, LeaseOptions, str | None], Feed]


REDIS_TRANSPORTS = {
    BULLMQ: RedisTransport(
        queue=BullQueue,
        presence=BullPresence,
        observer=BullObserver,
        finder=BullFinder,
        backlog=BullBacklog,
        tenant_feed=tenant_feed,
    ),
    ADONIS_QUEUE: RedisTransport(
        queue=AdonisQueue,
        presence=AdonisPresence,
        observer=AdonisObserver,
        finder=AdonisFinder,
        backlog=AdonisBacklog,
        tenant_feed=RedisInbox,
    ),
}


class RedisBackend:
    """Implements Backend."""

    def __init__(self, endpoint: Endpoint, layout: Layout) -> None:
        self._endpoint = replace(endpoint, slot_key=layout.slot_key)
        self._layout = layout
        self._transport = REDIS_TRANSPORTS[layout.address.transport]

    def queue(self, queues: Sequence[str], options: LeaseOptions) -> Queue:
        return self._transport.queue(self._endpoint, queues, options)

    def presence(self, options: LeaseOptions) -> Presence:
        return self._transport.presence(self._endpoint, self._layout, options)

    def control_plane(self, options: LeaseOptions) -> ControlPlane:
        return RedisControlPlane(self._endpoint, self._layout.control_channel, options)

    def tenant_feed(self, options: LeaseOptions, tenant: str | None) -> Feed:
        return self._transport.tenant_feed(self._endpoint, self._layout, options, tenant)

    def inspector(self) -> Inspector:
        transport = self._transport
        return RedisInspector(self._endpoint, transport.observer, transport.finder, self._layout)
