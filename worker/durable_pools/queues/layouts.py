"""The layout of each transport. Unlike `transports`, this imports nothing that does I/O."""

from durable_pools.queues.postgres.layout import PostgresLayout
from durable_pools.queues.redis.adonis.layout import AdonisLayout
from durable_pools.queues.redis.bullmq.layout import BullLayout
from durable_pools.queues.redis.layout import RedisLayout
from durable_pools.wire.names import POSTGRES, Address

LAYOUTS: dict[str, type[RedisLayout]] = {"bullmq": BullLayout, "adonis-queue": AdonisLayout}


def layout_of(address: Address) -> RedisLayout:
    kind = PostgresLayout if address.store == POSTGRES else LAYOUTS[address.transport]
    return kind(address)
