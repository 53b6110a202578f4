"""On BullMQ, a tenant hears from the engine on channels."""

from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.protocols import Feed
from durable_pools.queues.redis.bullmq.layout import BullLayout
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.feed import Subscription


def tenant_feed(
    endpoint: Endpoint, layout: Layout, options: LeaseOptions, tenant: str | None
) -> Feed:
    assert isinstance(layout, BullLayout)
    channel = layout.reply_channel if tenant is None else layout.tenant_channel(tenant)
    return Subscription(endpoint, channel, options.timeout)
