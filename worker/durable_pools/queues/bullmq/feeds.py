"""On BullMQ, a tenant hears from the engine on channels."""

from durable_pools.queues.bullmq.layout import BullLayout
from durable_pools.queues.endpoint import Endpoint
from durable_pools.queues.feed import Feed, Subscription
from durable_pools.queues.layout import Layout
from durable_pools.queues.terms import Terms


def tenant_feed(endpoint: Endpoint, layout: Layout, terms: Terms, tenant: str | None) -> Feed:
    assert isinstance(layout, BullLayout)
    channel = layout.reply_channel if tenant is None else layout.tenant_channel(tenant)
    return Subscription(endpoint, channel, terms.patience)
