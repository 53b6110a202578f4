"""The implementation of each transport on Redis."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.protocols import Feed, Presence, Queue
from durable_pools.queues.redis.adonis.feeds import RedisInbox
from durable_pools.queues.redis.adonis.observer import AdonisObserver
from durable_pools.queues.redis.adonis.presence import AdonisPresence
from durable_pools.queues.redis.adonis.queue import AdonisQueue
from durable_pools.queues.redis.bullmq.feeds import tenant_feed
from durable_pools.queues.redis.bullmq.observer import BullObserver
from durable_pools.queues.redis.bullmq.permissions import permitted_layout
from durable_pools.queues.redis.bullmq.presence import BullPresence
from durable_pools.queues.redis.bullmq.queue import BullQueue
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.observer import RedisObserver


@dataclass(frozen=True)
class Transport:
    queue: Callable[[Endpoint, Sequence[str], LeaseOptions], Queue]
    presence: Callable[[Endpoint, Layout, LeaseOptions], Presence]
    observer: type[RedisObserver]
    # A tenant's live events or, given no tenant, the replies to this instance's requests.
    tenant_feed: Callable[[Endpoint, Layout, LeaseOptions, str | None], Feed]
    # The layout without any optional queues of these names that the login has no rights to.
    permitted: Callable[[Endpoint, Layout, list[str]], Awaitable[Layout]] | None = None


TRANSPORTS = {
    "bullmq": Transport(BullQueue, BullPresence, BullObserver, tenant_feed, permitted_layout),
    "adonis-queue": Transport(AdonisQueue, AdonisPresence, AdonisObserver, RedisInbox),
}
