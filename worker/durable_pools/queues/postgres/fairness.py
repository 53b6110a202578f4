"""Stores the rounds of `queues/fairness.py` in the jobs table.

A job's round is in its score. The rounds use the start of its priority's band, whose scores would
otherwise stand for times before 2001:

    | jobs that were claimed before | round | round | ... | unsorted jobs, by the time queued

Each key has a row of our own, whose score is where the key's last round starts. SQL cannot safely
parse a job, so the worker reads a slice of the unsorted jobs to find their keys.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from durable_pools.queues.adonis import EARLIEST_TIME_MS, SCORES_PER_ROUND
from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.fairness import MAX_READ_BYTES, NO_KEY, Rounds, key_of
from durable_pools.queues.postgres.connection import PostgresConnection, Rows, Statement
from durable_pools.queues.postgres.envelopes import counts_in, tail_of
from durable_pools.queues.postgres.layout import own_queue
from durable_pools.wire.fairness import Path

_MAX_JOBS_PER_SLICE = 1000


class _UnsortedJob(NamedTuple):
    id: str
    band: int  # the lowest score of its priority
    key: str | None  # the id of its key's row, or None if the job has been claimed before


async def reorder(
    connection: PostgresConnection, fair_by: Mapping[str, Path], queues: Iterable[str]
) -> tuple[list[str], list[str]]:
    """Sorts a slice of each queue that has a path. Returns those that have more, and any errors."""
    unsorted, errors = [], []
    for queue in filter(fair_by.__contains__, queues):
        try:
            if await _sort_slice(connection, queue, fair_by[queue]):
                unsorted.append(queue)
        except BrokerRefused as refusal:
            errors.append(f"{queue} could not be sorted for fair_by: {refusal}")
    return unsorted, errors


async def forget_closed_rounds(connection: PostgresConnection, queues: Iterable[str]) -> list[str]:
    """Returns any errors."""
    errors = []
    for queue in queues:
        try:
            await connection.run(_forgetting(queue))
        except BrokerRefused as refusal:
            errors.append(f"{queue} {refusal}")
    return errors


def _forgetting(queue: str) -> list[Statement]:
    """These also keep any other worker from sorting the queue until the transaction ends."""
    return [Statement("lock_rounds", _names(queue)), Statement("forget_rounds", _names(queue))]


async def _sort_slice(connection: PostgresConnection, queue: str, path: Path) -> bool:
    """Returns whether another call could sort more."""
    size = {"max_rows": _MAX_JOBS_PER_SLICE, "max_bytes": MAX_READ_BYTES}
    read = Statement("unsorted", {"queue": queue, **size})
    # The large reply comes before any row is locked, since a frozen worker would never take it.
    rows, promoted = await connection.run([read, Statement("promote", {"queues": [queue]})])
    if promoted:
        (rows,) = await connection.run([read])
    if not rows:
        return False
    jobs = [_UnsortedJob(job, band, _stored_key(band, text, path)) for job, band, text, _ in rows]
    names = _names(queue)
    listed = {"ids": [job.id for job in jobs], "keys": [job.key for job in jobs]}
    reads = [Statement("open_rounds", names), Statement("still_unsorted", names | listed)]

    def decide(found: list[Rows]) -> list[Statement]:
        *_, open_rounds, still_unsorted = found
        return [Statement("sort", names | _place(jobs, open_rounds, still_unsorted))]

    (placed,) = await connection.read_then_write([*_forgetting(queue), *reads], decide)
    *_, total_bytes = rows[-1]
    # If none was placed, either another worker has sorted them or the band has run out of rounds.
    return bool(placed) and (len(rows) == _MAX_JOBS_PER_SLICE or total_bytes >= MAX_READ_BYTES)


def _place(jobs: Sequence[_UnsortedJob], open_rounds: Rows, still_unsorted: Rows) -> dict[str, Any]:
    """The values of the query `sort`."""
    bands = {band: Rounds(closed=_number(closed, band)) for band, closed, _ in open_rounds}
    last_places = {band: last_place for band, _, last_place in open_rounds}
    scores: dict[str, int] = {}
    last_rounds: dict[str, int] = {}
    for position, last_round in sorted(still_unsorted):
        job = jobs[position - 1]
        if job.key is None:
            scores[job.id] = job.band + position
            continue
        rounds = bands[job.band]
        if last_round is not None:
            rounds.last.setdefault(job.key, _number(last_round, job.band))
        number = rounds.place(job.key)
        if (number + 1) * SCORES_PER_ROUND > EARLIEST_TIME_MS:
            continue  # The band is full. Its rounds start again once it has drained.
        scores[job.id] = last_rounds[job.key] = job.band + number * SCORES_PER_ROUND
        if number == rounds.closed + 1:  # in the open round, new keys keep their order of arrival
            scores[job.id] += min(last_places[job.band] + position, SCORES_PER_ROUND - 1)
    return {
        "ids": list(scores),
        "scores": list(scores.values()),
        "keys": list(last_rounds),
        "last_rounds": list(last_rounds.values()),
    }


def _number(score: int, band: int) -> int:
    """The number of the round that a score is in."""
    return (score - band) // SCORES_PER_ROUND


def _names(queue: str) -> dict[str, Any]:
    """The queue, and the queue of its keys' rows."""
    return {"queue": queue, "rounds": f"{own_queue(queue)}:rounds:{_digest(queue)}"}


def _stored_key(band: int, envelope: str, path: Path) -> str | None:
    if counts_in(tail_of(envelope)) != (0, 0):
        return None
    try:
        task = json.loads(envelope)["payload"]
        key = key_of(json.loads(task) if isinstance(task, str) else task, ("input", *path))
    except (ValueError, KeyError, TypeError, RecursionError):
        key = NO_KEY
    return _digest(f"{band}:{key}")


def _digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
