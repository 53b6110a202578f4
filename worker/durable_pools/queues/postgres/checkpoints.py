"""Checkpoints as rows of the jobs table. Each task queue has a queue of them, its *home*.

A row is `completed`, and expires at its `execute_at`. A home needs no marker, since an index shows
whether it has any row. They have calls of their own, so that no fault in one can cost a lease.
"""

from collections.abc import Sequence
from functools import cache

from durable_pools.queues.checkpoints import TTL_MS, CheckpointRequests, split_key
from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.jobs import Job, LeaseOutcome, RenewResult
from durable_pools.queues.postgres.claims import columns_of
from durable_pools.queues.postgres.connection import PostgresConnection, Statement
from durable_pools.queues.postgres.errors import LockTimedOut
from durable_pools.queues.postgres.layout import own_queue
from durable_pools.queues.postgres.locks import LOCK_TIMEOUT_MS
from durable_pools.queues.postgres.payloads import Payloads
from durable_pools.queues.postgres.values import id_of


@cache
def home_of(queue: str) -> str:
    return id_of(f"{own_queue(queue)}:checkpoints:{queue}")


def expiry(queues: Sequence[str]) -> Statement:
    return Statement("expire_rows", {"queues": list(map(home_of, queues))})


async def carry_out(
    connection: PostgresConnection,
    requests: CheckpointRequests,
    jobs: Sequence[Job],
    reply: RenewResult,
) -> None:
    """`reply` has the outcomes of the jobs' renewal. This adds to it."""
    statements = [Statement("remove_values", _rows(requests.removals))] if requests.removals else []
    # One statement cannot write a row twice, as it would for two attempts of one step.
    writes = {x.key: x for x in requests.writes if reply.outcomes[x.job] is LeaseOutcome.DONE}
    if writes:
        rows = _rows(list(writes))
        values = columns_of([jobs[each.job] for each in writes.values()])
        values |= {"keys": rows["ids"], "homes": rows["queues"], "ttl_ms": TTL_MS}
        values["values"] = Payloads([each.value for each in writes.values()])
        statements.append(Statement("put_checkpoints", values))
    try:
        await connection.run(statements, lock_timeout_ms=LOCK_TIMEOUT_MS)
    except (BrokerRefused, LockTimedOut) as error:  # what was not removed will expire
        for each in writes.values():
            reply.outcomes[each.job] = LeaseOutcome.REFUSED
            reply.errors.append(f"{jobs[each.job].queue} {error}")
    if requests.reads:
        rows = _rows(requests.reads)
        found: dict[str, str] = dict(await connection.fetch("get_rows", **rows))
        reply.checkpoints = [found[x].encode() if x in found else None for x in rows["ids"]]


def _rows(keys: Sequence[str]) -> dict[str, list[str]]:
    parts = list(map(split_key, keys))
    return {"ids": [digest for _, digest in parts], "queues": [home_of(x) for x, _ in parts]}
