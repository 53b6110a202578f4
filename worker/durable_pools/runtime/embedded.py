"""A worker inside another program: supervisor and runner share that program's event loop."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from durable_pools.errors import StartupError
from durable_pools.runtime.protocol import Commands, Reports
from durable_pools.runtime.runner.app import App
from durable_pools.runtime.runner.runner import Runner
from durable_pools.runtime.spawn import brief_of
from durable_pools.runtime.supervisor.supervisor import Supervisor
from durable_pools.settings import Settings
from durable_pools.worker import Worker


class _OnLoop:
    """Passes each call to the loop's thread, in order, as the socket does between processes."""

    def __init__(self, target: Reports) -> None:
        self._target = target
        self._loop = asyncio.get_running_loop()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        call = getattr(self._target, method)
        return lambda *arguments: self._loop.call_soon_threadsafe(call, *arguments)


class _LocalRunner:
    pid: int | None = None

    def __init__(self, app: App, reports: Reports) -> None:
        self._reports = reports
        self._runner = Runner(app, cast(Reports, _OnLoop(reports)))
        self.commands: Commands = self._runner
        self._life = asyncio.timeout(None)

    async def run(self) -> str:
        try:
            async with self._life:
                await self._runner.serve()
        except StartupError as error:
            self._reports.refused(str(error), error.exit_code)
        except TimeoutError:
            return "was stopped"
        return "ended"

    def unblock(self) -> None:
        """Nothing to do: if the loop were blocked, this would not be running."""

    def kill(self) -> None:
        with suppress(RuntimeError):  # it has ended already
            self._life.reschedule(0)


async def serve(worker: Worker, settings: Settings, stop: asyncio.Event | None) -> None:
    if settings.processes != 1:
        raise StartupError("serve() runs in one process: for more, use `durable-pools run`")
    app = App([worker], brief_of(settings))
    supervisor = Supervisor(settings, lambda reports: _LocalRunner(app, reports))
    running = asyncio.create_task(supervisor.run())
    stopped = asyncio.create_task((stop or asyncio.Event()).wait())
    try:
        await asyncio.wait([running, stopped], return_when=asyncio.FIRST_COMPLETED)
    finally:
        stopped.cancel()
        supervisor.stop()
        try:
            await asyncio.shield(running)
        except asyncio.CancelledError:  # cancelled while draining
            supervisor.stop(hurry=True)
            await running
            raise
