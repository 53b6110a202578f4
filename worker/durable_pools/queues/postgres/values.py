"""Our own keys and values, such as heartbeats and directives, as rows of the jobs table.

So the app needs no migration. The rows are in one queue for each namespace. They have the status
`completed`, so that no worker of any kind claims one.
"""

from collections.abc import Collection, Mapping, Sequence
from hashlib import sha256

from durable_pools.queues.postgres.connection import PostgresConnection, Statement
from durable_pools.queues.postgres.layout import MAX_NAME_LENGTH, own_queue


def rows_of(keys: Collection[str]) -> dict[str, list[str]]:
    return {"ids": list(map(id_of, keys)), "queues": list(map(own_queue, keys)), "keys": list(keys)}


def put(values: Mapping[str, bytes], ttl_seconds: float) -> Statement:
    texts = [value.decode() for value in values.values()]
    return Statement(
        "put_values", {**rows_of(values), "values": texts, "ttl_ms": int(ttl_seconds * 1000)}
    )


def remove(keys: Collection[str]) -> Statement:
    return Statement("remove_values", rows_of(keys))


async def get(
    connection: PostgresConnection, keys: Sequence[str], max_bytes: int
) -> list[bytes | int | None]:
    """A value that is over `max_bytes` is not read, and its size is returned instead."""
    if not keys:
        return []
    rows = await connection.fetch("get_values", **rows_of(set(keys)), max_bytes=max_bytes)
    found = {key: size if text is None else text.encode() for key, size, text in rows}
    return [found.get(key) for key in keys]


def id_of(key: str) -> str:
    """A key that is too long for the column ends in its hash."""
    if len(key) <= MAX_NAME_LENGTH:
        return key
    return key[: MAX_NAME_LENGTH - 64] + sha256(key.encode()).hexdigest()
