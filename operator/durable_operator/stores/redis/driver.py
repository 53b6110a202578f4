"""Implements StoreDriver on Redis."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import product

from durable_operator.model.objects import Json
from durable_operator.stores.redis.register import Register
from durable_operator.stores.redis.store import RedisStore
from durable_operator.stores.redis.survey import survey
from durable_operator.stores.sealed import sealed_groups
from durable_operator.stores.store import CommandRefused, Store, StoreListener, StoreSettings
from durable_operator.stores.wanted_users import WantedUsers
from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.layouts import layout_of
from durable_pools.queues.readings import Query
from durable_pools.queues.redis.backend import REDIS_TRANSPORTS, RedisBackend
from durable_pools.queues.redis.connection import RedisConnection
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.layout import REDIS_LAYOUTS, BullLayout
from durable_pools.queues.servers import QueueServer
from durable_pools.wire.names import BULLMQ, Address

_MAX_SCAN_PAGES = 200  # of about a thousand keys each
_MAX_QUEUES = 2000
_SAMPLES_PER_PATTERN = 5


class RedisDriver:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    def store(
        self,
        settings: StoreSettings,
        listener: StoreListener,
        wanted: WantedUsers,
        may_write: Callable[[], bool],
    ) -> Store:
        return RedisStore(self._endpoint, settings, listener, wanted, may_write)

    async def server_ids(self) -> frozenset[str]:
        return (await survey(self._endpoint)).ids

    async def waiting(self, database: int | None) -> Json:
        answer: Json = {"queues": [], "grouped": [], "complete": True}
        for endpoint in {self._endpoint, self._endpoint.in_database(database)}:
            await _add_waiting_in(endpoint, answer)
        return answer

    async def sealed(self, address: Address, database: int | None) -> list[str]:
        return await sealed_groups(self.backend(address, database), layout_of(address))

    def backend(self, address: Address, database: int | None) -> RedisBackend:
        return RedisBackend(self._endpoint.in_database(database), layout_of(address))

    async def try_login(self, workers: QueueServer, address: Address) -> Json:
        raise CommandRefused("on Redis, each worker checks its own rights as it starts.")

    def check_can_purge(self) -> None:
        pass

    async def purge(self, address: Address, database: int | None, delete: bool) -> Json:
        """Returns how many keys match each pattern, and a few of their names.

        With no database, it is the url's and each one whose register has the namespace.
        """
        databases = {self._endpoint.in_database(database).db}
        if database is None:
            with suppress(BrokerRefused):  # such a login has assigned no database either
                _, entries = await Register(self._endpoint).entries([address])
                databases.update(entries.get(address, ()))
        counts = Counter[str]()
        samples: list[str] = []
        async with RedisConnection(self._endpoint) as connection:
            observer = REDIS_TRANSPORTS[address.transport].observer(connection)
            patterns = REDIS_LAYOUTS[address.transport](address).key_patterns()
            for each, pattern in product(sorted(databases), patterns):
                await connection.select(each)
                async for keys in observer.scan(pattern):
                    if keys:
                        samples += keys[: max(_SAMPLES_PER_PATTERN - counts[pattern], 0)]
                        counts[pattern] += (
                            await connection.call("UNLINK", *keys) if delete else len(keys)
                        )
        return {"databases": sorted(databases), "counts": counts, "samples": samples}


async def _add_waiting_in(endpoint: Endpoint, answer: Json) -> None:
    """Searches one database for task queues, on either transport."""
    async with RedisConnection(endpoint) as connection:
        observers = {name: each.observer(connection) for name, each in REDIS_TRANSPORTS.items()}
        names = set()
        grouped: set[tuple[str, str, str]] = set()
        pages = 0
        async for keys in observers[BULLMQ].scan("*task*"):
            for transport, layout in REDIS_LAYOUTS.items():
                names |= {(transport, x) for x in map(layout.parse_waiting_key, keys) if x}
            grouped.update(filter(None, map(BullLayout.parse_grouped_key, keys)))
            pages += 1
            if pages >= _MAX_SCAN_PAGES or len(names) + len(grouped) > _MAX_QUEUES:
                answer["complete"] = False
                break
        for transport, name in sorted(names):
            (reading,) = await observers[transport].read([Query(name.queue)])
            where = {"transport": transport, "database": endpoint.db, **name._asdict()}
            answer["queues"].append(where | {"waiting": reading.waiting})
        for queue, prefix, partition in sorted(grouped):
            (reading,) = await observers[BULLMQ].read([Query(queue)])
            where = {"queue": queue, "prefix": prefix, "partition": partition}
            answer["grouped"].append(where | {"waiting": reading.waiting})
