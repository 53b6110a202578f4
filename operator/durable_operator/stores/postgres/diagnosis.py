"""What `kubectl durable doctor` asks of a database."""

from collections.abc import Iterator

from durable_operator.model.objects import Json
from durable_pools.queues.errors import BrokerError
from durable_pools.queues.postgres.connection import Connection
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.postgres.layout import PostgresLayout
from durable_pools.queues.postgres.observer import PostgresObserver
from durable_pools.queues.postgres.tables import Tables, look_at_tables
from durable_pools.queues.readings import Query

_MAX_QUEUES = 2000


async def waiting(database: Database) -> Json:
    """The task queues that have work, under any prefix."""
    async with Connection(database, timeout=30) as connection:
        names = await connection.fetch("queues", most=_MAX_QUEUES + 1)
        sightings = [each for (name,) in names if (each := PostgresLayout.sight(name))]
        readings = await PostgresObserver(connection).read([Query(x.queue) for x in sightings])
    queues = [
        {"transport": "adonis-queue", "database": 0, **each._asdict(), "waiting": reading.waiting}
        for each, reading in zip(sightings, readings, strict=True)
    ]
    return {"queues": queues, "complete": len(names) <= _MAX_QUEUES}


async def try_login(database: Database) -> Json:
    """What a worker would find with this login, as verdicts with their messages."""
    try:
        async with Connection(database) as connection:
            return {"findings": list(_findings(await look_at_tables(connection)))}
    except BrokerError as error:
        return {"findings": [("problem", f"With the workers' login, {error}")]}


def _findings(tables: Tables) -> Iterator[tuple[str, str]]:
    jobs, keys = tables.jobs, tables.worker_keys
    if problem := tables.missing_jobs_table or jobs.missing_grant:
        yield "problem", f"Workers can take no job, since {problem}"
    else:
        yield "ok", f"The workers' role {jobs.role} may use the table {jobs.name}."
    if keys.missing_grant:
        yield "warning", f"The engine will not see the workers, since {keys.missing_grant}"
