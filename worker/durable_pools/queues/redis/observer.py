"""Reads queues from outside, cheaply enough to watch thousands each second."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

from durable_pools.queues.readings import Holder, LimitQuery, LimitReading, Query, QueueReading
from durable_pools.queues.redis.connection import Command, Connection, Script
from durable_pools.queues.redis.limits.readings import read_limits
from durable_pools.wire.messages import now_ms

# About a millisecond of Redis's time, counting an empty queue as 1.
_WORK_PER_CALL = 150
_VALUES_PER_CALL = 250
_KEYS_PER_CALL = 1000

_VALUES = Script(Path(__file__).with_name("values.lua").read_text())


class RedisObserver(ABC):
    # The endings of a queue's keys that exist only while it has a waiting or a delayed job.
    job_keys: ClassVar[tuple[str, ...]]

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._work: dict[str, int] = {}  # for the queues that were not empty
        self._exists: dict[tuple[str, ...], Command] = {}

    @classmethod
    @abstractmethod
    def look(cls) -> str:
        """Lua that defines `look`, as observe.lua uses it."""

    async def have_jobs(self, groups: Sequence[tuple[str, ...]]) -> list[bool]:
        # The same groups are asked about several times a second, so their commands are kept.
        self._exists = {group: self._exists.get(group) or self._ask(group) for group in groups}
        counts = await self.connection.attempt([self._exists[group] for group in groups])
        return [type(count) is int and count > 0 for count in counts]

    async def read(self, queries: Sequence[Query]) -> list[QueueReading]:
        readings = []
        for chunk in self._chunks(queries):
            arguments: list[Any] = [*chain.from_iterable(chunk)]
            replies = await self.connection.run(self._script(), now_ms(), *arguments)
            for query, reply in zip(chunk, replies, strict=True):
                if type(reply) is int:
                    self._work.pop(query.queue, None)
                    readings.append(_empty(reply))
                else:
                    readings.append(reading := _parse(reply))
                    self._work[query.queue] = 5 + reading.active // 2
        return readings

    async def read_limits(self, queries: Sequence[LimitQuery]) -> list[LimitReading]:
        return await read_limits(self.connection, queries)

    async def values(self, keys: Sequence[str], max_bytes: int) -> list[bytes | int | None]:
        values = []
        for at in range(0, len(keys), _VALUES_PER_CALL):
            values += await self.connection.run(
                _VALUES, max_bytes, *keys[at : at + _VALUES_PER_CALL]
            )
        return values

    async def scan(self, pattern: str) -> AsyncIterator[list[str]]:
        """The matching keys among each thousand or so. Only tools may do this, never a loop."""
        cursor = None
        while cursor != b"0":
            command = ("SCAN", cursor or 0, "MATCH", pattern, "COUNT", _KEYS_PER_CALL)
            cursor, keys = await self.connection.call(*command)
            yield [key.decode(errors="replace") for key in keys]

    def _ask(self, queues: tuple[str, ...]) -> Command:
        return ("EXISTS", *(f"{queue}{end}".encode() for queue in queues for end in self.job_keys))

    def _chunks(self, queries: Sequence[Query]) -> Iterator[Sequence[Query]]:
        start = work = 0
        for end, query in enumerate(queries, 1):
            work += self._work.get(query.queue, 1)
            if work >= _WORK_PER_CALL or end == len(queries):
                yield queries[start:end]
                start, work = end, 0

    @classmethod
    @cache
    def _script(cls) -> Script:
        frame = Path(__file__).with_name("observe.lua").read_text()
        clock = Path(__file__).with_name("clock.lua").read_text()
        return Script(frame.replace("--[[CLOCK]]", clock).replace("--[[LOOK]]", cls.look()))


@lru_cache(maxsize=16_384)
def _empty(added: int) -> QueueReading:
    return QueueReading(None if added < 0 else added)


def _parse(reply: Any) -> QueueReading:
    if isinstance(reply, bytes):
        return QueueReading(error=reply.decode(errors="replace"))
    added, waiting, active, delayed, due, upcoming, oldest, paused, *rest = reply
    counts = dict(zip(rest[::2], rest[1::2], strict=True))
    orphaned = counts.pop(b"", 0)
    return QueueReading(
        added=None if added < 0 else added,
        waiting=waiting + due,
        active=active,
        delayed=delayed - due,
        upcoming=upcoming,
        oldest_ms=oldest,
        paused=bool(paused),
        orphaned=orphaned,
        holders={_holder(text): count for text, count in counts.items()},
    )


def _holder(text: bytes) -> Holder:
    if text == b"other":
        return Holder()
    instance, started, _ = text.decode(errors="replace").split(":")
    return Holder(instance, int(started))
