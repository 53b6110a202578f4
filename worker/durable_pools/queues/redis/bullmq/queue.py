"""Implements Queue on BullMQ.

Each queue has a `marker` key, which is set while it may have a job. An idle worker blocks on the
markers, and taking one is a wake-up.
"""

from collections.abc import Collection, Iterable, Sequence

from durable_pools.queues import bullmq
from durable_pools.queues.jobs import Job
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.redis import scripts
from durable_pools.queues.redis.connection import RedisConnection
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.queue import RedisQueue

_BLOCK_SECONDS = 4


class BullQueue(RedisQueue):
    lua = scripts.BULLMQ_LUA
    recheck_every = 4  # in case another worker took a job's wake-up and then died

    def __init__(self, endpoint: Endpoint, queues: Sequence[str], options: LeaseOptions) -> None:
        super().__init__(endpoint, queues, options)
        self._waiting = RedisConnection(endpoint, options.timeout)
        self._interrupt_key = f"{queues[0]}wake:{self._tokens.prefix}"
        self._waits = 0

    @property
    def stalled_too_often(self) -> str:
        return bullmq.STALLED_TOO_OFTEN

    def was_claimed_before(self, job: Job) -> bool:
        return not job.receipt.startswith(b"1 ")  # the receipt starts with the count of claims

    async def wait(self, queues: Sequence[str]) -> Collection[str]:
        # BZPOPMIN serves its keys in order, so the queues take turns at being the first.
        self._waits += 1
        first = self._waits % len(queues)
        markers = [f"{queue}marker" for queue in (*queues[first:], *queues[:first])]
        popped = await self._waiting.call(
            "BZPOPMIN", self._interrupt_key, *markers, _BLOCK_SECONDS, blocking=_BLOCK_SECONDS
        )
        if popped is None or (key := popped[0].decode()) == self._interrupt_key:
            return ()
        return (key.removesuffix("marker"),)

    async def interrupt_wait(self) -> None:
        # A Redis at maxmemory refuses this, and the wait then ends at its timeout.
        key = self._interrupt_key
        await self._connection.attempt(
            [("ZADD", key, 0, 0), ("PEXPIRE", key, _BLOCK_SECONDS * 1000)]
        )

    async def return_wakeups(self, queues: Iterable[str]) -> None:
        await self._connection.attempt([("ZADD", f"{queue}marker", 0, 0) for queue in queues])

    async def close(self) -> None:
        await super().close()
        await self._waiting.close()
