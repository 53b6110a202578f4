"""Implements FailureStore on Redis: a key for each record, and a sorted set of their labels."""

from collections.abc import Sequence

from durable_pools.queues.failures import Label
from durable_pools.queues.redis import scripts
from durable_pools.queues.redis.connection import Argument, Command, RedisConnection


class RedisFailures:
    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    async def put(self, records: Sequence[tuple[Label, bytes]], ttl_ms: int) -> None:
        fields: list[Argument] = []
        for label, data in records:
            fields += _index(label.queue), label.at_ms, label.name, _key(label), data
        await self._connection.run(scripts.PUT_FAILURES, ttl_ms, *fields)

    async def labels(self, queues: Sequence[str]) -> list[Label]:
        replies = await self._connection.run(scripts.FAILURE_LABELS, *map(_index, queues))
        labels = (
            Label.parse(queue, name.decode(errors="replace"))
            for queue, names in zip(queues, replies, strict=True)
            for name in names
        )
        return list(filter(None, labels))

    async def get(self, labels: Sequence[Label]) -> list[bytes | None]:
        return await self._connection.pipeline([("GET", _key(label)) for label in labels])

    async def remove(self, labels: Sequence[Label]) -> None:
        commands: list[Command] = []
        for label in labels:
            commands += [("DEL", _key(label)), ("ZREM", _index(label.queue), label.name)]
        await self._connection.pipeline(commands)


def _index(queue: str) -> str:
    return f"{queue}pool:failures"


def _key(label: Label) -> str:
    return f"{label.queue}pool:failure:{label.name}"
