"""Implements Observer on Redis."""

from collections.abc import AsyncIterator, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, ClassVar

from durable_pools.queues.lease_tokens import parse_holder
from durable_pools.queues.readings import LimitQuery, LimitReading, Query, QueueReading
from durable_pools.queues.redis import scripts
from durable_pools.queues.redis.connection import Command, RedisConnection
from durable_pools.queues.redis.limits.readings import read_limits
from durable_pools.queues.redis.script import Script

# A call is kept to about a millisecond of Redis's time. Reading an empty queue has a cost of 1.
_COST_PER_CALL = 150
_VALUES_PER_CALL = 250
_KEYS_PER_SCAN = 1000


class RedisObserver:
    _script: ClassVar[Script]
    # The endings of the keys that a queue has only while a job is waiting or delayed there.
    _job_keys: ClassVar[tuple[str, ...]]

    def __init__(self, connection: RedisConnection) -> None:
        self.connection = connection
        self._costs: dict[str, int] = {}  # of the queues that were not empty when last read
        self._commands: dict[tuple[str, ...], Command] = {}

    async def have_jobs(self, groups: Sequence[tuple[str, ...]]) -> list[bool]:
        counts = await self.connection.attempt(self.job_checks(groups))
        return [type(count) is int and count > 0 for count in counts]

    def job_checks(self, groups: Sequence[tuple[str, ...]]) -> list[Command]:
        """For each group of queues, a command whose reply is above 0 if one of them has a job."""
        # The same groups are asked about several times a second, so their commands are kept.
        self._commands = {each: self._commands.get(each) or self._exists(each) for each in groups}
        return [self._commands[each] for each in groups]

    async def read(self, queries: Sequence[Query]) -> list[QueueReading]:
        readings = []
        for chunk in self._chunks(queries):
            arguments: list[Any] = [*chain.from_iterable(chunk)]
            replies = await self.connection.run(self._script, *arguments)
            for query, reply in zip(chunk, replies, strict=True):
                if type(reply) is int:
                    self._costs.pop(query.queue, None)
                    readings.append(_empty(reply))
                else:
                    readings.append(reading := self._parse(reply))
                    self._costs[query.queue] = 5 + reading.active // 2
        return readings

    async def read_limits(self, queries: Sequence[LimitQuery]) -> list[LimitReading]:
        return await read_limits(self.connection, queries)

    async def values(self, keys: Sequence[str], max_bytes: int) -> list[bytes | int | None]:
        values = []
        for at in range(0, len(keys), _VALUES_PER_CALL):
            some = keys[at : at + _VALUES_PER_CALL]
            values += await self.connection.run(scripts.READ_VALUES, max_bytes, *some)
        return values

    async def scan(self, pattern: str) -> AsyncIterator[list[str]]:
        """The matching keys, a page at a time. It visits every key, so it is only for tools."""
        cursor = None
        while cursor != b"0":
            command = ("SCAN", cursor or 0, "MATCH", pattern, "COUNT", _KEYS_PER_SCAN)
            cursor, keys = await self.connection.call(*command)
            yield [key.decode(errors="replace") for key in keys]

    def _exists(self, queues: tuple[str, ...]) -> Command:
        return ("EXISTS", *(f"{queue}{end}".encode() for queue in queues for end in self._job_keys))

    def _chunks(self, queries: Sequence[Query]) -> Iterator[Sequence[Query]]:
        start = cost = 0
        for end, query in enumerate(queries, 1):
            cost += self._costs.get(query.queue, 1)
            if cost >= _COST_PER_CALL or end == len(queries):
                yield queries[start:end]
                start = end
                cost = 0

    def _parse(self, reply: Any) -> QueueReading:
        """observe.lua describes the reply."""
        if isinstance(reply, bytes):
            return QueueReading(error=self._script.with_origins(reply.decode(errors="replace")))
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
            holders={parse_holder(text.decode(errors="replace")): n for text, n in counts.items()},
        )


class BullObserver(RedisObserver):
    _script = scripts.observe_script(scripts.BULLMQ_LUA)
    _job_keys = ("wait", "prioritized", "delayed")


class AdonisObserver(RedisObserver):
    _script = scripts.observe_script(scripts.ADONIS_LUA)
    _job_keys = ("pending", "delayed")


@lru_cache(maxsize=16_384)
def _empty(added: int) -> QueueReading:
    return QueueReading(added=None if added < 0 else added)
