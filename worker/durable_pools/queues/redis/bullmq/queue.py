"""Consumes BullMQ queues through BullMQ's own scripts."""

from collections.abc import Collection, Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

from durable_pools.queues.jobs import SweepResult
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.redis.connection import Connection, Script
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.queue import RedisQueue

# The number in each file name is the script's count of keys, so a changed signature fails loudly.
_SCRIPTS = (
    "addPrioritizedJob-9",
    "addStandardJob-9",
    "extendLock-2",
    "moveJobFromActiveToWait-9",
    "moveStalledJobsToWait-9",
    "moveToActive-11",
    "moveToFinished-14",
)
_BLOCK_SECONDS = 4
_PERMIT = Script('#!lua flags=allow-oom\nreturn redis.call("SET", ARGV[1], 1, "PX", ARGV[2])')


class BullQueue(RedisQueue):
    default_max_stalls = 1
    recheck_every = 4  # finds a job whose wake-up died with another worker

    def __init__(self, endpoint: Endpoint, queues: Sequence[str], options: LeaseOptions) -> None:
        super().__init__(endpoint, queues, options)
        self._blocking = Connection(endpoint, options.timeout)
        self._doorbell = f"{queues[0]}wake:{self._holder}"
        self._waits = 0

    @classmethod
    def operations(cls) -> str:
        package = find_spec("bullmq")  # located, not imported: its Python is slow to load
        assert package is not None
        assert package.origin is not None
        folder = Path(package.origin).with_name("commands")
        functions = (
            f"local function {name.partition('-')[0]}(KEYS, ARGV)\n"
            f"{(folder / f'{name}.lua').read_text('utf-8')}\nend\n"
            for name in _SCRIPTS
        )
        before, after = (
            Path(__file__).with_name(name).read_text()
            for name in ("environment.lua", "operations.lua")
        )
        return before + "".join(functions) + after

    @property
    def stalled_too_often(self) -> str:
        return "job stalled more than allowable limit"

    async def sweep(self) -> SweepResult:
        """Locks expire by Redis's clock. A sweep that waited out a frozen Redis would find them
        all gone before anyone could renew, so it runs only while a brief permit lasts.
        """
        permit = f"{self.queues[0]}sweep:{self._holder}"
        await self._connection.run(_PERMIT, permit, round(min(self.options.lease / 2, 1) * 1000))
        return await super().sweep()

    async def wait(self, queues: Sequence[str]) -> Collection[str]:
        # BZPOPMIN serves its keys in order, so each queue takes a turn at the front.
        self._waits += 1
        first = self._waits % len(queues)
        markers = [f"{queue}marker" for queue in (*queues[first:], *queues[:first])]
        popped = await self._blocking.call(
            "BZPOPMIN", self._doorbell, *markers, _BLOCK_SECONDS, blocking=_BLOCK_SECONDS
        )
        if popped is None or (key := popped[0].decode()) == self._doorbell:
            return ()
        return (key.removesuffix("marker"),)

    async def interrupt_wait(self) -> None:
        await self._connection.attempt(  # refused at maxmemory, when the wait just runs its course
            [("ZADD", self._doorbell, 0, 0), ("PEXPIRE", self._doorbell, _BLOCK_SECONDS * 1000)]
        )

    async def return_wakeups(self, queues: Iterable[str]) -> None:
        await self._connection.attempt([("ZADD", f"{queue}marker", 0, 0) for queue in queues])

    async def close(self) -> None:
        await super().close()
        await self._blocking.close()
