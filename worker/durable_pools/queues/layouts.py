"""Picks the layout of an address. It imports nothing that does I/O, so pure code may use it."""

from collections.abc import Mapping

from durable_pools.queues.layout import Layout
from durable_pools.queues.postgres.layout import PostgresLayout
from durable_pools.queues.redis.layout import REDIS_LAYOUTS
from durable_pools.wire.names import ADONIS_QUEUE, POSTGRES, REDIS, Address

_LAYOUTS: dict[str, Mapping[str, type[Layout]]] = {
    REDIS: REDIS_LAYOUTS,
    POSTGRES: {ADONIS_QUEUE: PostgresLayout},
}


def layout_of(address: Address) -> Layout:
    return _LAYOUTS[address.store][address.transport](address)
