"""Implements Backlog on Redis. backlog.lua describes each call's arguments."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, TypeVar
from uuid import uuid4

from durable_pools.queues.bullmq import BullmqNames
from durable_pools.queues.layout import Layout
from durable_pools.queues.redis import scripts
from durable_pools.queues.redis.connection import Argument, RedisConnection
from durable_pools.queues.redis.failures import RedisFailures
from durable_pools.queues.redis.script import Script
from durable_pools.wire.control import MAX_CLOCK_SKEW_MS, Ending, RunChanges
from durable_pools.wire.messages import Kind

T = TypeVar("T")

# For one call, so that Redis is never held for long.
_MAX_CHANGES = 500
_MAX_QUEUES_TO_RECORD = 100
_MAX_QUEUES_TO_READ = 10
_ENTRIES_PER_PAGE = 5000


class RedisBacklog(ABC):
    _script: ClassVar[Script]

    def __init__(self, connection: RedisConnection) -> None:
        self.connection = connection
        self.failures = RedisFailures(connection)

    @abstractmethod
    async def beat(self, layout: Layout, beats: Sequence[bytes]) -> None: ...

    async def record(self, queues: Sequence[str], changes: RunChanges) -> None:
        for some in _slices(list(changes.items()), _MAX_CHANGES):
            endings: list[Argument] = []
            starts = []
            for run_id, ending in some:
                member = run_id.encode(errors="surrogatepass")
                if ending:
                    endings += (ending.score, member)
                else:
                    starts.append(member)
            for names in _slices(queues, _MAX_QUEUES_TO_RECORD):
                await self._run("record", len(endings) // 2, len(starts), *endings, *starts, *names)

    async def ended_runs(self, queue: str) -> dict[str, Ending]:
        """It pages by score, since the oldest entries may be trimmed meanwhile."""
        found: dict[str, Ending] = {}
        lowest = tied = 0  # `tied` entries with the score `lowest` have been read
        while True:
            command = ("ZRANGEBYSCORE", f"{queue}pool:ended", lowest, f"({2**53}", "WITHSCORES")
            page = await self.connection.call(*command, "LIMIT", tied, _ENTRIES_PER_PAGE)
            scores = [int(float(score)) for score in page[1::2]]
            for member, score in zip(page[::2], scores, strict=True):
                found[_run_id(member)] = Ending.from_score(score)
            if len(scores) < _ENTRIES_PER_PAGE:
                return found
            tied = scores.count(scores[-1]) + (tied if scores[-1] == lowest else 0)
            lowest = scores[-1]

    async def tidy(self, queues: Sequence[str]) -> dict[str, int]:
        return await self._by_queue("tidy", MAX_CLOCK_SKEW_MS, queues)

    async def take_turn(self, queues: Sequence[str], most: int) -> dict[str, list[bytes]]:
        return await self._by_queue("take_turn", most, queues)

    async def starts(self, queue: str, jobs: Sequence[bytes]) -> list[bytes]:
        return list(await self._run("starts", queue, *jobs))

    async def first(self, queue: str) -> bytes:
        return bytes(await self._run("first", queue) or b"")

    async def _by_queue(self, call: str, argument: int, queues: Sequence[str]) -> dict[str, Any]:
        replies = []
        for names in _slices(queues, _MAX_QUEUES_TO_READ):
            replies += await self._run(call, argument, *names)
        return {queue: reply for queue, reply in zip(queues, replies, strict=True) if reply}

    async def _run(self, call: str, *arguments: Argument) -> Any:
        return await self.connection.run(self._script, call, *arguments)


class BullBacklog(RedisBacklog):
    _script = scripts.backlog_script(scripts.BULLMQ_LUA)

    async def beat(self, layout: Layout, beats: Sequence[bytes]) -> None:
        assert isinstance(layout, BullmqNames)
        await self._run("beat", layout.beat_channel, *beats)


class AdonisBacklog(RedisBacklog):
    _script = scripts.backlog_script(scripts.ADONIS_LUA)

    async def beat(self, layout: Layout, beats: Sequence[bytes]) -> None:
        await self._run("beat", layout.queue(Kind.BEAT), *beats, *(str(uuid4()) for _ in beats))


def _run_id(member: bytes) -> str:
    try:
        return member.decode(errors="surrogatepass")
    except UnicodeDecodeError:  # we did not write it
        return member.decode(errors="replace")


def _slices(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[at : at + size] for at in range(0, len(items), size))
