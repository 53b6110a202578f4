"""Chooses a broker's store. Nothing else in this package asks which store it is on."""

from collections.abc import Callable

from durable_operator.stores.redis.driver import RedisDriver
from durable_operator.stores.store import Store, StoreDriver, StoreListener, StoreSettings
from durable_operator.stores.wanted_users import WantedUsers
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.servers import QueueServer


def driver_of(server: QueueServer) -> StoreDriver:
    if isinstance(server, Database):
        # Imported here, so that an operator with no such broker spends no memory on psycopg.
        from durable_operator.stores.postgres.driver import PostgresDriver

        return PostgresDriver(server)
    return RedisDriver(server)


def make_store(
    settings: StoreSettings,
    listener: StoreListener,
    wanted: WantedUsers,
    may_write: Callable[[], bool],
) -> Store:
    return driver_of(settings.endpoint).store(settings, listener, wanted, may_write)
