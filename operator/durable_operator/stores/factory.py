"""Chooses a broker's store."""

from collections.abc import Callable

from durable_operator.stores.redis.store import RedisStore
from durable_operator.stores.store import Listener, Store, StoreSettings
from durable_operator.stores.wanted_users import WantedUsers
from durable_pools.queues.postgres.database import Database


def make_store(
    settings: StoreSettings, listener: Listener, wanted: WantedUsers, may_write: Callable[[], bool]
) -> Store:
    if isinstance(settings.endpoint, Database):
        # The driver takes memory, which an operator with no such broker need not spend.
        from durable_operator.stores.postgres.store import PostgresStore

        return PostgresStore(settings, listener, may_write)
    return RedisStore(settings, listener, wanted, may_write)
