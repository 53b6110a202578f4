"""The layout of each transport. Unlike `transports`, this imports nothing that does I/O."""

from durable_pools.queues.adonis.layout import AdonisLayout
from durable_pools.queues.bullmq.layout import BullLayout
from durable_pools.queues.layout import Layout
from durable_pools.wire.names import Address

LAYOUTS: dict[str, type[Layout]] = {"bullmq": BullLayout, "adonis-queue": AdonisLayout}


def layout_of(address: Address) -> Layout:
    return LAYOUTS[address.transport](address)
