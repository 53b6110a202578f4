"""Whether the app's tables are there, and whether a role may use them."""

from collections.abc import Collection
from dataclasses import dataclass

from durable_pools.queues.postgres.connection import PostgresConnection
from durable_pools.queues.postgres.database import WORKER_KEYS_TABLE
from durable_pools.queues.postgres.layout import TABLE_RIGHTS

_JOBS_COLUMNS = "id queue status data score worker_id acquired_at execute_at"


@dataclass(frozen=True, slots=True, kw_only=True)
class Table:
    """A table, as the connected role sees it."""

    name: str  # as SQL spells it
    exists: bool
    missing_rights: Collection[str]
    columns: Collection[str]
    role: str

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


@dataclass(frozen=True, slots=True, kw_only=True)
class Tables:
    jobs: Table
    worker_keys: Table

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
    jobs, worker_keys = (
        Table(name=name, exists=exists, missing_rights=missing, columns=columns, role=role)
        for name, (exists, missing, columns, role) in zip(names, rows, strict=True)
    )
    return Tables(jobs=jobs, worker_keys=worker_keys)
