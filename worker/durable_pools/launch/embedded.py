"""A worker inside another program: supervisor and runner share that program's event loop."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from durable_pools.errors import StartupError
from durable_pools.launch.spawn import runner_options
from durable_pools.runner.app import App
from durable_pools.runner.messages import Command, Refused, Report
from durable_pools.runner.runner import Runner
from durable_pools.settings import Settings
from durable_pools.steps import StepRegistry
from durable_pools.supervisor.host import Host
from durable_pools.supervisor.supervisor import Supervisor


class _LocalRunner:
    pid: int | None = None
    ran_out_of_memory = False
    last_stack = ""

    def __init__(self, app: App) -> None:
        self._loop = asyncio.get_running_loop()
        self._runner = Runner(app, self._report)
        self._life = asyncio.timeout(None)

    async def run(self, on_reports: Callable[[Sequence[Report]], None]) -> str:
        self._on_reports = on_reports
        try:
            async with self._life:
                await self._runner.serve()
        except StartupError as error:
            on_reports([Refused(str(error), error.exit_code)])
        except TimeoutError:
            return "was stopped"
        return "ended"

    def send(self, command: Command) -> None:
        self._runner.handle(command)

    def unblock(self) -> None:
        """Only threads: if the loop were blocked, this would not be running."""
        self._runner.break_overdue_threads()

    def kill(self) -> None:
        with suppress(RuntimeError):  # it has ended already
            self._life.reschedule(0)

    def _report(self, report: Report) -> None:
        """Reports reach the loop's thread in order, as they do over a socket."""
        self._loop.call_soon_threadsafe(self._on_reports, [report])


async def serve(worker: StepRegistry, settings: Settings, stop: asyncio.Event | None) -> None:
    if settings.processes != 1:
        raise StartupError("serve() runs in one process: for more, use `durable-pools run`")
    if settings.max_steps_per_runner or settings.event_loop != "auto":
        raise StartupError(
            "serve() runs on the caller's own loop, so it can neither replace a runner nor choose "
            "a loop: use `durable-pools run`"
        )
    app = App([worker], runner_options(settings))
    supervisor = Supervisor(settings, Host(launch=lambda: _LocalRunner(app)))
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
