"""Implements StoreDriver on PostgreSQL."""

from collections.abc import Callable, Iterator

from durable_operator.model.objects import Json
from durable_operator.stores.postgres.store import PostgresStore
from durable_operator.stores.postgres.survey import survey
from durable_operator.stores.sealed import sealed_groups
from durable_operator.stores.store import CommandRefused, Store, StoreListener, StoreSettings
from durable_operator.stores.wanted_users import WantedUsers
from durable_pools.queues.errors import BrokerError
from durable_pools.queues.postgres.backend import PostgresBackend
from durable_pools.queues.postgres.connection import PostgresConnection
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.postgres.layout import PostgresLayout, own_queue
from durable_pools.queues.postgres.observer import PostgresObserver
from durable_pools.queues.postgres.tables import Tables, look_at_tables, why_unusable
from durable_pools.queues.readings import Query
from durable_pools.queues.servers import QueueServer
from durable_pools.wire.messages import Kind
from durable_pools.wire.names import ADONIS_QUEUE, Address

_MAX_QUEUES = 2000
_SEARCH_TIMEOUT_SECONDS = 30
_NO_PURGE = "purge is only for Redis: the jobs table is the app's, and so is its upkeep."


class PostgresDriver:
    def __init__(self, database: Database) -> None:
        self._database = database

    def store(
        self,
        settings: StoreSettings,
        listener: StoreListener,
        wanted: WantedUsers,
        may_write: Callable[[], bool],
    ) -> Store:
        return PostgresStore(self._database, settings, listener, may_write)

    async def server_ids(self) -> frozenset[str]:
        async with PostgresConnection(self._database) as connection:
            return frozenset([(await survey(connection)).id])

    async def waiting(self, database: int | None) -> Json:
        async with PostgresConnection(self._database, _SEARCH_TIMEOUT_SECONDS) as connection:
            rows = await connection.fetch("queues", max_rows=_MAX_QUEUES + 1)
            names = [each for (name,) in rows if (each := PostgresLayout.parse_waiting_key(name))]
            readings = await PostgresObserver(connection).read([Query(x.queue) for x in names])
        queues = [
            {"transport": ADONIS_QUEUE, "database": 0, **name._asdict(), "waiting": reading.waiting}
            for name, reading in zip(names, readings, strict=True)
        ]
        return {"queues": queues, "grouped": [], "complete": len(rows) <= _MAX_QUEUES}

    async def sealed(self, address: Address, database: int | None) -> list[str]:
        return await sealed_groups(self.backend(address, database), PostgresLayout(address))

    def backend(self, address: Address, database: int | None) -> PostgresBackend:
        return PostgresBackend(self._database, PostgresLayout(address), None)

    async def try_login(self, workers: QueueServer, address: Address) -> Json:
        assert isinstance(workers, Database)
        layout = PostgresLayout(address)
        results = layout.queue(Kind.RESULT)
        queues = [layout.task_queue("any"), results, own_queue(results)]
        try:
            async with PostgresConnection(workers) as connection:
                tables = await look_at_tables(connection)
                problem = await why_unusable(connection, tables, queues)
                return {"findings": list(_findings(tables, problem))}
        except BrokerError as error:
            return {"findings": [("problem", f"With the workers' login, {error}")]}

    def check_can_purge(self) -> None:
        raise CommandRefused(_NO_PURGE)

    async def purge(self, address: Address, database: int | None, delete: bool) -> Json:
        raise CommandRefused(_NO_PURGE)


def _findings(tables: Tables, problem: str | None) -> Iterator[tuple[str, str]]:
    jobs = tables.jobs
    if problem:
        yield "problem", f"Workers can take no job, since {problem}"
    else:
        yield "ok", f"The workers' role {jobs.role} may use the table {jobs.name}."
    if unusable := tables.unusable_worker_keys:
        yield "warning", f"The engine will not see the workers, since {unusable}"
