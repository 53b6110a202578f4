"""A worker as its own process, with its runners as child processes."""

import asyncio
import signal
from collections.abc import Callable

import uvloop

from durable_pools.runtime.protocol import Reports
from durable_pools.runtime.spawn import Spawned
from durable_pools.runtime.supervisor.process import RunnerProcess
from durable_pools.runtime.supervisor.supervisor import Supervisor
from durable_pools.settings import Settings


def run(settings: Settings, started: list[Spawned], spawn: Callable[[], Spawned]) -> bool:
    """`started` are runners that were given a head start. Returns whether the stop was clean."""

    def launch(reports: Reports) -> RunnerProcess:
        return RunnerProcess(started.pop() if started else spawn(), reports)

    async def supervise() -> bool:
        supervisor = Supervisor(settings, launch)
        loop = asyncio.get_running_loop()
        # A second SIGTERM does not hurry: a kubelet that restarts sends it again.
        loop.add_signal_handler(signal.SIGTERM, supervisor.stop)
        loop.add_signal_handler(signal.SIGINT, supervisor.interrupt)
        return await supervisor.run()

    return uvloop.run(supervise())
