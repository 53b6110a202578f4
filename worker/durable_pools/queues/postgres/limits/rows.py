"""The statements that renew, end and count permits, and the reading of a limit's state."""

from collections.abc import Collection, Sequence

import msgspec

from durable_pools.queues.jobs import Job, Permits
from durable_pools.queues.limits import MAX_STATE_BYTES, UNREADABLE, LimitState
from durable_pools.queues.postgres import values
from durable_pools.queues.postgres.claims import columns_of
from durable_pools.queues.postgres.connection import PostgresConnection, Statement
from durable_pools.queues.readings import LimitQuery, LimitReading
from durable_pools.wire.limits import MAX_CONCURRENCY


def permit_columns(scope: str, permits: Sequence[Permits]) -> dict[str, list[str]]:
    pairs = [(each.lease.decode(), name) for each in permits for name in each.limits]
    return {
        "leases": [lease for lease, _ in pairs],
        "limits": [values.id_of(scope + name) for _, name in pairs],
    }


def renewal(scope: str, jobs: Sequence[Job], lease_ms: int) -> list[Statement]:
    """It must follow the renewal of the jobs themselves."""
    if not (once_for_each_permit := [job for job in jobs for _ in job.permits]):
        return []
    permits = permit_columns(scope, [Permits(job.lease, job.permits) for job in jobs])
    ttl = {"ttl_ms": lease_ms}
    return [Statement("renew_permits", columns_of(once_for_each_permit) | permits | ttl)]


def ending(scope: str, leases: Sequence[str | None], may_have_started: bool) -> list[Statement]:
    """Ends the permits of claims that are being taken back from a worker."""
    name = "expire_permits" if may_have_started else "remove_permits"
    return [Statement(name, {"scope": scope, "leases": list(leases)})] if scope else []


def counting(keys: Collection[str], horizon_ms: int | None = None) -> Statement:
    limits = {"limits": list(map(values.id_of, keys))}
    return Statement("count_permits", limits | {"max_rows": MAX_CONCURRENCY, "horizon": horizon_ms})


def parse_state(stored: object) -> LimitState | None:
    """None if it is not what a worker wrote."""
    if not isinstance(stored, str | bytes):
        return None
    try:
        state = msgspec.json.decode(stored, type=LimitState)
    except (ValueError, RecursionError):
        return None
    return state if all(len(each.ends) == len(each.amounts) for each in state.windows) else None


async def read_limits(
    connection: PostgresConnection, queries: Sequence[LimitQuery]
) -> list[LimitReading]:
    if not (keys := [query.scope + query.limit.name for query in queries]):
        return []
    states = await values.get(connection, keys, MAX_STATE_BYTES)
    (counts,) = await connection.run([counting(keys)])
    readings = []
    for query, stored, (running, starting, now) in zip(queries, states, counts, strict=True):
        if state := parse_state(stored or "{}"):
            readings.append(state.reading(query.limit, running, starting, now))
        else:
            readings.append(LimitReading(error=UNREADABLE))
    return readings
