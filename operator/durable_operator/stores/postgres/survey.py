"""Asks a PostgreSQL server what it is, and whether its jobs table can be used."""

from dataclasses import dataclass

from durable_operator.brokers.status import DatabaseFacts
from durable_operator.model.problems import Problem
from durable_operator.reasons import Reason
from durable_pools.queues.postgres.connection import PostgresConnection
from durable_pools.queues.postgres.tables import look_at_tables


@dataclass(frozen=True, slots=True, kw_only=True)
class PostgresSurvey:
    facts: DatabaseFacts
    id: str  # two addresses that give the same id lead to the same table
    problem: Problem | None


async def survey(connection: PostgresConnection) -> PostgresSurvey:
    tables = await look_at_tables(connection)
    (row,) = await connection.fetch("survey", table=connection.jobs_table)
    version, table_id, is_read_only, is_durable, is_vacuumed = row
    where = f"In PostgreSQL at {connection.database},"
    problem = None
    if is_read_only:  # as an old primary is after a failover
        await connection.close_when_idle()
        fix = "Point spec.postgres.url at the primary."
        problem = Problem(
            reason=Reason.BROKER_UNREACHABLE, message=f"{where} nothing can be written. {fix}"
        )
    elif missing := tables.missing_jobs_table:
        problem = Problem(
            reason=Reason.TABLE_MISSING, message=f"{where} {missing}. See spec.postgres.jobsTable."
        )
    elif missing := tables.jobs.missing_grant:
        problem = Problem(reason=Reason.GRANT_MISSING, message=f"{where} {missing}")
    facts = DatabaseFacts(
        version=f"postgresql {version}", persistent=is_durable, vacuumed=is_vacuumed
    )
    return PostgresSurvey(facts=facts, id=table_id, problem=problem)
