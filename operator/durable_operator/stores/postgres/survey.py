"""Asks a PostgreSQL server what it is, and whether its jobs table can be used."""

from dataclasses import dataclass

from durable_operator.brokers.status import DatabaseFacts
from durable_operator.model.problems import Problem
from durable_pools.queues.postgres.connection import Connection
from durable_pools.queues.postgres.tables import look_at_tables


@dataclass(frozen=True, slots=True)
class Survey:
    facts: DatabaseFacts
    id: str  # two addresses that give the same one lead to the same table
    problem: Problem | None


async def survey(connection: Connection) -> Survey:
    tables = await look_at_tables(connection)
    (row,) = await connection.fetch("survey", table=connection.jobs_table)
    version, table_id, is_read_only, is_durable, is_vacuumed = row
    where, problem = f"In PostgreSQL at {connection.database},", None
    if is_read_only:  # as an old primary is after a failover
        await connection.close_when_idle()
        mend = "Have spec.postgres.url lead to the primary."
        problem = Problem("BrokerUnreachable", f"{where} nothing can be written. {mend}")
    elif missing := tables.missing_jobs_table:
        problem = Problem("TableMissing", f"{where} {missing}. See spec.postgres.jobsTable.")
    elif missing := tables.jobs.missing_grant:
        problem = Problem("GrantMissing", f"{where} {missing}")
    facts = DatabaseFacts(f"postgresql {version}", is_durable, is_vacuumed)
    return Survey(facts, table_id, problem)
