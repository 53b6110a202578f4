"""The implementation of each transport."""

from collections.abc import Callable
from dataclasses import dataclass

from durable_pools.queues.adonis.consumer import AdonisConsumer
from durable_pools.queues.adonis.feeds import Inbox
from durable_pools.queues.adonis.observer import AdonisObserver
from durable_pools.queues.adonis.presence import AdonisPresence
from durable_pools.queues.bullmq.consumer import BullConsumer
from durable_pools.queues.bullmq.feeds import tenant_feed
from durable_pools.queues.bullmq.observer import BullObserver
from durable_pools.queues.bullmq.presence import BullPresence
from durable_pools.queues.consumer import Consumer
from durable_pools.queues.endpoint import Endpoint
from durable_pools.queues.feed import Feed
from durable_pools.queues.layout import Layout
from durable_pools.queues.observer import Observer
from durable_pools.queues.presence import Presence
from durable_pools.queues.terms import Terms


@dataclass(frozen=True)
class Transport:
    consumer: type[Consumer]
    presence: type[Presence]
    observer: type[Observer]
    # A tenant's live events or, given no tenant, the replies to this instance's requests.
    tenant_feed: Callable[[Endpoint, Layout, Terms, str | None], Feed]


TRANSPORTS = {
    "bullmq": Transport(BullConsumer, BullPresence, BullObserver, tenant_feed),
    "adonis-queue": Transport(AdonisConsumer, AdonisPresence, AdonisObserver, Inbox),
}
