"""Whether the app's tables are there, and whether a role may use them and see their rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from psycopg.sql import Identifier, Literal

from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.postgres.connection import PostgresConnection, Statement
from durable_pools.queues.postgres.database import WORKER_KEYS_TABLE
from durable_pools.queues.postgres.errors import RowNotAllowed
from durable_pools.queues.postgres.layout import TABLE_RIGHTS, prefix_of

_JOBS_COLUMNS = "id queue status data score worker_id acquired_at execute_at"


@dataclass(frozen=True, slots=True, kw_only=True)
class Table:
    """A table, as the connected role sees it."""

    name: str  # as SQL spells it
    exists: bool
    missing_rights: Collection[str]
    columns: Collection[str]
    role: str
    is_view: bool
    has_row_security: bool  # it applies to this role, which an owner or a superuser bypasses
    commands_without_policy: Collection[str]
    restrictive_policies: Collection[str]

    @property
    def missing_grant(self) -> str | None:
        """The cause and the fix, as part of a sentence. None if all is well."""
        if not (self.exists and self.missing_rights):
            return None
        rights, role = ", ".join(self.missing_rights), self.role.replace('"', '""')
        return (
            f"the role {self.role} lacks {rights} on the table {self.name}. As its owner, run: "
            f'GRANT {rights} ON {self.name} TO "{role}"'
        )

    @property
    def lacks_policy(self) -> bool:
        """Whether row-level security keeps this role from every row, for one command or more."""
        return self.has_row_security and bool(self.commands_without_policy)

    def why_hidden(self, queues: Collection[str] = ()) -> str:
        """The cause and the fix, as part of a sentence. With no queues, it is about every row."""
        prefixes = sorted({prefix_of(queue) for queue in queues})
        rows = f"the queues under {', '.join(prefixes)}" if prefixes else "the rows"
        names = ", ".join(Literal(each).as_string().strip() for each in prefixes)
        condition = f"split_part(queue, ':', 1) IN ({names})" if prefixes else "true"
        if self.is_view:
            return (
                f"the view {self.name} hides {rows} from the role {self.role}. Its WHERE, and any "
                f"row-level security on its table, must allow {condition}"
            )
        policy = Identifier(" ".join([self.role, *prefixes, "for durable-pools"])).as_string()
        fix = "As its owner, run"
        if self.restrictive_policies:
            restrictive = ", ".join(sorted(self.restrictive_policies))
            fix = (
                f"As its owner, see that the restrictive policy {restrictive} allows them, and run"
            )
        return (
            f"row-level security on the table {self.name} hides {rows} from the role {self.role}. "
            f"{fix}: CREATE POLICY {policy} ON {self.name} TO {Identifier(self.role).as_string()} "
            f"USING ({condition})"
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Tables:
    jobs: Table
    worker_keys: Table

    @property
    def unusable_worker_keys(self) -> str | None:
        """The cause and the fix, as part of a sentence. None if it is usable, or is not there."""
        keys = self.worker_keys
        return keys.missing_grant or (keys.why_hidden() if keys.lacks_policy else None)

    @property
    def missing_jobs_table(self) -> str | None:
        """The cause and the fix, as part of a sentence. None if all is well."""
        jobs = self.jobs
        if not jobs.exists:
            return (
                f"there is no table {jobs.name} that the role {jobs.role} can see. Run the app's "
                "migration for its queue, or name the table that it made as the jobs table"
            )
        if missing := [each for each in _JOBS_COLUMNS.split() if each not in jobs.columns]:
            return (
                f"the table {jobs.name} has no column {missing[0]}, so it is not a jobs table of "
                "@boringnode/queue. The engines' db transports are not supported"
            )
        return None


async def look_at_tables(connection: PostgresConnection) -> Tables:
    names = [connection.jobs_table, WORKER_KEYS_TABLE]
    rows = await connection.fetch("tables", names=names, rights=list(TABLE_RIGHTS))
    jobs, worker_keys = (_table(name, row) for name, row in zip(names, rows, strict=True))
    return Tables(jobs=jobs, worker_keys=worker_keys)


async def why_unusable(
    connection: PostgresConnection, tables: Tables, queues: Sequence[str]
) -> str | None:
    """Why a worker could not serve these queues, as part of a sentence. None if it could."""
    if problem := tables.missing_jobs_table or tables.jobs.missing_grant:
        return problem
    hidden = await hidden_queues(connection, tables.jobs, queues)
    return tables.jobs.why_hidden(hidden) if hidden else None


async def hidden_queues(
    connection: PostgresConnection, jobs: Table, queues: Sequence[str]
) -> list[str]:
    """Those whose jobs a policy or a view keeps from this role.

    A hidden queue looks empty and gives no error, and a policy can be any expression. So this takes
    a job through each queue, in a transaction that is rolled back.
    """
    if jobs.lacks_policy:
        return list(queues)
    if not (queues and (jobs.has_row_security or jobs.is_view)):
        return []
    values = {"id": str(uuid4()), "queues": list(queues)}
    steps = [Statement(name, values) for name in ("try_adding", "try_claiming", "try_removing")]
    try:
        *_, removed = await connection.dry_run(steps)
    except BrokerRefused as refusal:
        if (half := len(queues) // 2) == 0:  # a real call reports any other kind of refusal
            return list(queues) if isinstance(refusal, RowNotAllowed) else []
        first = await hidden_queues(connection, jobs, queues[:half])
        return first + await hidden_queues(connection, jobs, queues[half:])
    return [queue for queue in queues if (queue,) not in removed]


def _table(name: str, row: tuple[Any, ...]) -> Table:
    exists, missing_rights, columns, role, is_view, has_row_security, commands, restrictive = row
    return Table(
        name=name,
        exists=exists,
        missing_rights=missing_rights,
        columns=columns,
        role=role,
        is_view=is_view,
        has_row_security=has_row_security,
        commands_without_policy=commands,
        restrictive_policies=restrictive,
    )
