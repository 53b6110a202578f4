"""Messages as rows of the jobs table."""

import math
import os
import time
from collections.abc import Iterable, Sequence
from itertools import count
from uuid import uuid4

from durable_pools.queues.adonis import DEFAULT_PRIORITY, LAST_PRIORITY, MAX_UNREAD_BEATS
from durable_pools.queues.jobs import SEND_REPLY_TTL_MS, Message
from durable_pools.queues.postgres import values
from durable_pools.queues.postgres.connection import PostgresConnection, Statement
from durable_pools.queues.postgres.payloads import Payloads
from durable_pools.wire.messages import Kind


class Ids:
    """UUIDs that count upwards, so that one sender's rows lie together in the primary key."""

    def __init__(self, prefix: str = "") -> None:
        self._start = prefix + str(uuid4())[len(prefix) : 24]
        self._numbers = count(int.from_bytes(os.urandom(5)))

    def next(self) -> str:
        return f"{self._start}{next(self._numbers):012x}"


class BeatGate:
    """Stops beats while the engine is not reading them. It checks at most once a second."""

    def __init__(self, connection: PostgresConnection) -> None:
        self._connection = connection
        self._is_open = True
        self._ask_at = 0.0

    async def is_open(self, queue: str) -> bool:
        if time.monotonic() >= self._ask_at:
            rows = await self._connection.fetch(
                "has_more_than", queue=queue, count=MAX_UNREAD_BEATS - 1
            )
            self._is_open, self._ask_at = not rows, time.monotonic() + 1
        return self._is_open


def envelope_start(job_id: str, kind: str, payload: bytes) -> bytes:
    """An envelope up to its time of creation, which the server adds."""
    head = f'{{"id":"{job_id}","name":"{kind}","payload":'.encode()
    return b"".join((head, payload, b',"attempts":0,"createdAt":'))


def add(messages: Sequence[Message], ids: Sequence[str]) -> Statement:
    starts = [envelope_start(i, m.kind, m.payload) for i, m in zip(ids, messages, strict=True)]
    queues, priorities = [each.queue for each in messages], list(map(_priority, messages))
    values = {"ids": list(ids), "queues": queues, "priorities": priorities}
    keep_order = [each.kind is Kind.STEP_EVENT for each in messages]
    return Statement("add", {**values, "starts": Payloads(starts), "keep_order": keep_order})


def expiry_of_replies(messages: Iterable[Message]) -> list[Statement]:
    """A row of our own for each queue of replies to `durable-pools send`.

    When that row expires, the query `expire_values` removes the queue too.
    """
    queues = sorted({each.queue for each in messages if each.kind is Kind.SEND_REPLY})
    return [values.put(dict.fromkeys(queues, b"{}"), SEND_REPLY_TTL_MS / 1000)] if queues else []


def _priority(message: Message) -> int | None:
    """For the engine a higher priority is more urgent, and for the adapter a lower one is."""
    if message.priority is None:
        return None
    return min(max(math.floor(DEFAULT_PRIORITY - message.priority + 0.5), 1), LAST_PRIORITY)
