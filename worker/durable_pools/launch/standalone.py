"""A worker as its own process, with its runners as child processes."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress

import uvloop

from durable_pools.launch.questions import answering
from durable_pools.launch.spawn import Spawned
from durable_pools.settings import Settings
from durable_pools.supervisor.host import Host
from durable_pools.supervisor.runner_process import RunnerProcess
from durable_pools.supervisor.step_log import StepLog
from durable_pools.supervisor.supervisor import Supervisor


def run(settings: Settings, started: list[Spawned], spawn: Callable[[], Spawned]) -> bool:
    """`started` are runners that have been spawned already. Returns whether the stop was clean."""
    runners: list[Spawned] = []

    def launch() -> RunnerProcess:
        spawned = started.pop() if started else spawn()
        runners[:] = [*(each for each in runners if each.process.returncode is None), spawned]
        return RunnerProcess(*spawned)

    def reap_orphans() -> None:
        """A container's first process inherits whatever the steps leave behind."""
        ours = {each.process.pid for each in (*runners, *started)}
        with suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if ended.si_pid in ours:
                    break
                os.waitpid(ended.si_pid, 0)
        asyncio.get_running_loop().call_later(1, reap_orphans)

    async def supervise() -> bool:
        logs_steps = settings.log_format == "json" and settings.log_level in ("debug", "info")
        step_log = StepLog(sys.stderr.fileno()) if logs_steps else None
        supervisor = Supervisor(settings, Host(launch=launch, step_log=step_log))
        loop = asyncio.get_running_loop()
        # A second SIGTERM does not end the drain, since a restarted kubelet sends it again.
        loop.add_signal_handler(signal.SIGTERM, supervisor.stop)
        loop.add_signal_handler(signal.SIGINT, supervisor.interrupt)
        if os.getpid() == 1:
            reap_orphans()
        async with answering(supervisor, settings) if settings.pod_name else nullcontext():
            return await supervisor.run()

    return uvloop.run(supervise())
