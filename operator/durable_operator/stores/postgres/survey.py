"""Asks a PostgreSQL server what it is, and whether its jobs table can be used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from durable_operator.brokers.status import DatabaseFacts
from durable_operator.model.problems import Problem
from durable_operator.reasons import Reason
from durable_pools.queues.postgres.connection import PostgresConnection
from durable_pools.queues.postgres.layout import prefix_of
from durable_pools.queues.postgres.tables import Table, hidden_queues, look_at_tables


@dataclass(frozen=True, slots=True, kw_only=True)
class PostgresSurvey:
    facts: DatabaseFacts
    id: str  # two addresses that give the same id lead to the same table
    problem: Problem | None
    # If only some namespaces' jobs are hidden: why, by the prefix of their queues.
    hidden: Mapping[str, Problem]


async def survey(connection: PostgresConnection, queues: Sequence[str] = ()) -> PostgresSurvey:
    """`queues` has one queue of each namespace that has a pool."""
    tables = await look_at_tables(connection)
    (row,) = await connection.fetch("survey", table=connection.jobs_table)
    version, table_id, is_read_only, is_durable, is_vacuumed = row
    where = f"In PostgreSQL at {connection.database},"
    problem = None
    hidden: dict[str, Problem] = {}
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
    else:
        found = await hidden_queues(connection, tables.jobs, queues)
        if tables.jobs.lacks_policy or (found and len(found) == len(queues)):
            # A policy for every row also covers the namespaces that have no pool yet.
            problem = _hidden(where, tables.jobs, found if tables.jobs.is_view else ())
        else:
            hidden = {prefix_of(each): _hidden(where, tables.jobs, [each]) for each in found}
    facts = DatabaseFacts(
        version=f"postgresql {version}", persistent=is_durable, vacuumed=is_vacuumed
    )
    return PostgresSurvey(facts=facts, id=table_id, problem=problem, hidden=hidden)


def _hidden(where: str, jobs: Table, queues: Sequence[str]) -> Problem:
    return Problem(reason=Reason.JOBS_HIDDEN, message=f"{where} {jobs.why_hidden(queues)}")
