"""On BullMQ, the engine publishes a tenant's replies and live events on channels."""

from durable_pools.queues.bullmq import BullmqNames
from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.protocols import Feed
from durable_pools.queues.redis.control import Subscription
from durable_pools.queues.redis.endpoint import Endpoint


def tenant_feed(
    endpoint: Endpoint, layout: Layout, options: LeaseOptions, tenant: str | None
) -> Feed:
    assert isinstance(layout, BullmqNames)
    channel = layout.reply_channel if tenant is None else layout.tenant_channel(tenant)
    return Subscription(endpoint, channel, options.timeout)
