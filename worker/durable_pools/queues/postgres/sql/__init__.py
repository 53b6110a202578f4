"""The SQL, as named queries in one file for each subject.

A query starts at its `-- name:` line. It has psycopg's %(name)s for its values. A name in braces
stands for the jobs table, for one of _TERMS, or for another query that is used as a part. Every
query that is run returns a set of rows, even if an empty one, so that results can be counted.

The app may have added columns of any name to its table. So wherever the table is in scope, each
name that is not one of the adapter's columns is qualified, as in `given.lease`.

The table can be empty one minute and have a million rows the next, so the planner's statistics
cannot be trusted. If it believes that the table has one row, reading a whole index looks as cheap
as looking a row up. So these habits leave it only one plan, whatever it believes:

- A row is found by `id = … AND queue || '' = …`. The primary key starts with the id, and the
  `|| ''` keeps the planner off the indexes that start with the queue.
- A SELECT never joins the table. It looks each row up in a LATERAL subquery that has a LIMIT or a
  lock, which the planner cannot turn into a join.
- An UPDATE or a DELETE has to join it, and does so on `id = ANY(ARRAY[…])`. With a plain `=`, the
  planner would also consider reading the whole primary key, in the order that suits a merge join.
- A queue's rows are found with `ORDER BY score` or `ORDER BY execute_at`. The query `begin` has
  switched sorting off, so only the matching index can give that order.

tests/postgres/test_plans.py counts the rows that every query reads.
"""

import re
from functools import cache
from pathlib import Path

from durable_pools.queues import adonis, lease_tokens
from durable_pools.queues.jobs import FAILED_JOB_TTL_MS
from durable_pools.queues.postgres.database import WORKER_KEYS_TABLE
from durable_pools.queues.postgres.envelopes import COUNTERS_PATTERN, TAIL_LENGTH, TAIL_PATTERN

PAYLOAD_SEPARATOR = b"\x1e"  # between the texts of a Payloads. JSON never has it unescaped.
FIRST_ROUND_SCORE = 2**28  # within a band. Lower scores are for jobs that were claimed before.

_TERMS: dict[str, object] = {
    "separator": f"chr({PAYLOAD_SEPARATOR[0]})",
    "worker_keys": WORKER_KEYS_TABLE,
    "priority_band": adonis.PRIORITY_BAND,
    "default_priority": adonis.DEFAULT_PRIORITY,
    "last_priority": adonis.LAST_PRIORITY,
    "earliest_time": adonis.EARLIEST_TIME_MS,
    "round": adonis.SCORES_PER_ROUND,
    "first_round": FIRST_ROUND_SCORE,
    "failed_job_ttl_ms": FAILED_JOB_TTL_MS,
    "holder_regex": lease_tokens.HOLDER_REGEX,
    "foreign_holder": lease_tokens.FOREIGN_HOLDER,
    # In milliseconds, by the server's clock. It is the same for all the statements of one message.
    "now": "(extract(epoch FROM statement_timestamp()) * 1000)::bigint",
    # The rest need the jobs table to be in scope as `job`.
    "end": f"right(job.data, {TAIL_LENGTH})",
    "tail": f"coalesce(substring(right(job.data, {TAIL_LENGTH}) FROM '{TAIL_PATTERN}'), '')",
    "counters": f"substring(right(job.data, {TAIL_LENGTH}) FROM '{COUNTERS_PATTERN}')",
    "is_ours": "job.id = ANY(ARRAY[given.id]) AND job.queue || '' = given.queue "
    "AND job.worker_id = given.lease AND job.status || '' = 'active'",
    # NULL for a Node worker's claim.
    "lease_ms": f"substring(job.worker_id FROM '{lease_tokens.LENGTH_REGEX}')::bigint",
}


@cache
def source(name: str, jobs_table: str) -> str:
    """A query's whole text, on one line. `jobs_table` must be quoted already."""
    terms = _TERMS | {"jobs": jobs_table.replace("%", "%%")}

    def expand(found: re.Match[str]) -> str:
        return str(terms[found[1]]) if found[1] in terms else source(found[1], jobs_table)

    return re.sub(r"\{([a-z_]+)\}", expand, _queries()[name])


@cache
def _queries() -> dict[str, str]:
    queries = {}
    for file in Path(__file__).parent.glob("*.sql"):
        for section in file.read_text().split("\n-- name: ")[1:]:
            name, _, text = section.partition("\n")
            queries[name] = " ".join(re.sub("--.*", "", text).split())
    return queries
