"""The statements, one to a file. Each returns rows, and has psycopg's %(name)s for its values.

Some files are only parts, which others take in by their names in braces.

The app's table may have columns of any other name. So wherever it is in scope, each name that is
not one of the adapter's columns is written with its relation, as in `given.lease`.

A queue's table is empty one minute and has a million rows the next, so the planner's statistics
cannot be trusted. Two habits leave it only one cheap plan:

- A row is found by `id = … AND queue || '' = …`. The primary key starts with the id, and the
  `|| ''` keeps the planner off the indexes that start with the queue.
- A queue's rows are found with `ORDER BY score` or `ORDER BY execute_at`, which only the matching
  index can give while begin.sql has switched sorting off.
"""

import re
from functools import cache
from pathlib import Path

from durable_pools.queues.postgres.database import WORKER_KEYS_TABLE
from durable_pools.queues.postgres.envelopes import TAIL_LENGTH, TAIL_PATTERN

BAND = 10**13  # a score is priority * BAND + the time queued, and the lowest goes first
USUAL_PRIORITY = 5

# What a name in braces stands for in a statement, besides {jobs} and the other files.
_TERMS = {
    "worker_keys": WORKER_KEYS_TABLE,
    "band": str(BAND),
    "usual_priority": str(USUAL_PRIORITY),
    # Within a band: see fairness.py.
    "earliest_time": str(10**12),
    "first_round": str(2**28),
    "round": str(2**12),
    # In milliseconds, by the server's clock. It is the same for all the statements of a call.
    "now": "(extract(epoch FROM statement_timestamp()) * 1000)::bigint",
    "end": f"right(job.data, {TAIL_LENGTH})",
    "tail": f"coalesce(substring(right(job.data, {TAIL_LENGTH}) FROM '{TAIL_PATTERN}'), '')",
    "is_ours": "job.id = given.id AND job.queue || '' = given.queue "
    "AND job.worker_id = given.lease AND job.status || '' = 'active'",
    # Our tokens end in the lease's length. A Node worker's claim gets %(peer_ms)s instead.
    "lease_ms": "substring(job.worker_id FROM '^[^:]+:[0-9]{13}:.*/([0-9]{1,12})$')::bigint",
}


@cache
def source(name: str, jobs_table: str) -> str:
    """`jobs_table` is quoted already."""
    text = Path(__file__).with_name(f"{name}.sql").read_text()
    terms = _TERMS | {"jobs": jobs_table.replace("%", "%%")}
    compact = " ".join(re.sub("--.*", "", text).split())
    return re.sub(
        r"\{([a-z_]+)\}", lambda at: terms.get(at[1]) or source(at[1], jobs_table), compact
    )
