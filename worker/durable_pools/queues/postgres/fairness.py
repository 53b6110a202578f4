"""Sorts a queue's waiting jobs into rounds, in each of which a key has at most one job.

Sorting gives a job a new score within the band of its priority, so any worker can still claim it.
It uses the scores that would stand for times before 2001:

    | jobs that were handed back | round | round | ... | unsorted jobs, by the time queued

The first round that has jobs is closed, or a stream of new keys could keep it going for ever. A job
joins the round after that one, or the round after its key's last job if that is later. A row of our
own has each key's last round as its score, until that round has come.

SQL cannot safely parse a job, so the worker reads a slice of the new jobs and finds their keys.
"""

import json
from collections.abc import Iterable, Mapping
from hashlib import sha256

from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.postgres.connection import Connection, Statement
from durable_pools.queues.postgres.envelopes import counts_in, tail_of
from durable_pools.queues.postgres.layout import own_queue
from durable_pools.wire.fairness import Path, key_of

# In one slice. A job that is larger than a slice is not read, and so has no key.
_MOST_JOBS = 1000
_MOST_BYTES = 4 * 2**20


async def reorder(
    connection: Connection, fair_by: Mapping[str, Path], queues: Iterable[str]
) -> list[str]:
    """Sorts a slice of each queue that has a path. Returns those that have more to sort."""
    unsorted = []
    for queue in filter(fair_by.__contains__, queues):
        try:
            if await _sort_slice(connection, queue, fair_by[queue]):
                unsorted.append(queue)
        except BrokerRefused:  # a broken queue is reported by the next claim from it
            continue
    return unsorted


def forgetting(queue: str) -> list[Statement]:
    """They also keep any other worker from sorting the queue until the call ends."""
    return [Statement("lock_rounds", _names(queue)), Statement("forget_rounds", _names(queue))]


async def _sort_slice(connection: Connection, queue: str, path: Path) -> bool:
    promote = Statement("promote", {"queues": [queue]})
    read = Statement("unsorted", {"queue": queue, "most": _MOST_JOBS, "most_bytes": _MOST_BYTES})
    _, rows = await connection.run([promote, read])
    if not rows:
        return False
    ids, bands, texts, totals = map(list, zip(*rows, strict=True))
    keys = [_stored_key(band, text, path) for band, text in zip(bands, texts, strict=True)]
    sort = Statement("sort", _names(queue) | {"ids": ids, "bands": bands, "keys": keys})
    *_, placed = await connection.run([*forgetting(queue), sort])
    # If none was placed, another worker is sorting them, or the band has run out of rounds.
    return bool(placed) and (len(rows) == _MOST_JOBS or totals[-1] >= _MOST_BYTES)


def _names(queue: str) -> dict[str, str]:
    return {"queue": queue, "rounds": f"{own_queue(queue)}:rounds:{_digest(queue)}"}


def _stored_key(band: int, envelope: str, path: Path) -> str | None:
    """None for a job that has been claimed before."""
    if counts_in(tail_of(envelope)) != (0, 0):
        return None
    try:
        task = json.loads(envelope)["payload"]
        key = key_of(json.loads(task) if isinstance(task, str) else task, ("input", *path))
    except (ValueError, KeyError, TypeError, RecursionError):
        key = ""
    return _digest(f"{band}:{key}")


def _digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
