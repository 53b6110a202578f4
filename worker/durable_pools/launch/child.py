"""A runner process: a runner behind a socket. `spawn` gives it its arguments."""

import asyncio
import ctypes
import faulthandler
import gc
import json
import logging
import os
import signal
import sys
import time
from functools import partial
from typing import Any, NoReturn

from durable_pools import logs
from durable_pools.errors import StartupError
from durable_pools.launch.leaving import leave
from durable_pools.runner import loops
from durable_pools.runner.app import App
from durable_pools.runner.channel import Channel
from durable_pools.runner.failures import stack_of
from durable_pools.runner.last_lines import report_lines
from durable_pools.runner.loading import load_workers, without_our_passwords
from durable_pools.runner.messages import Refused
from durable_pools.runner.options import RunnerOptions
from durable_pools.runner.prints import log_prints
from durable_pools.runner.runner import Runner

_PR_SET_PDEATHSIG = 1


def main(app_path: str, channel_descriptor: str, fault_log: str, options_json: str) -> NoReturn:
    if sys.platform == "linux":
        # A step that outlived its supervisor would run on with no lease, beside its own rerun.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    faulthandler.enable(int(fault_log), all_threads=False)
    options, channel = RunnerOptions(**json.loads(options_json)), Channel(int(channel_descriptor))
    logs.configure(options.log_format, options.log_level)
    log_prints()
    gc.freeze()  # our own modules last for good, so the collector need never look at them again
    try:
        began = time.monotonic()
        workers = load_workers(app_path)
        import_seconds = time.monotonic() - began
        app = App(workers, options, _start_run)
        on_entered = partial(report_lines, channel.send_unless_nested)
        runner = partial(Runner, on_entered=on_entered, import_seconds=import_seconds)
        loops.run(lambda: _serve(runner(app, channel.send), channel), options.event_loop)
    except StartupError as error:
        _refuse(error, channel)


async def _serve(runner: Runner, channel: Channel) -> NoReturn:
    def unblock(*_: object) -> None:
        runner.break_overdue_threads()
        if not channel.is_sending:  # an exception now would cut a frame in two
            runner.break_overdue_step()

    asyncio.get_running_loop().set_default_executor(runner.shared.threads)
    channel.listen(runner.handle, on_end=lambda: leave(1))
    signal.signal(signal.SIGUSR2, unblock)
    try:
        await runner.serve()
    except StartupError as error:
        # Reported here, since the app may have left the loop unable to end.
        _refuse(error, channel)
    leave(0)


def _refuse(error: StartupError, channel: Channel) -> NoReturn:
    if error.__cause__ is not None:
        # Kubernetes copies the end of a failed container's log into the pod's status.
        stack = without_our_passwords(stack_of(error.__cause__))
        log = logging.getLogger(__name__)
        logs.log_failure(log, "the app failed to start", error.__cause__, stack, logging.ERROR)
    channel.send(Refused(str(error), error.exit_code))
    leave(1)


async def _start_run(
    address: dict[str, str],
    workflow: str,
    input: Any = None,  # noqa: A002
    run_id: str | None = None,
    tags: list[str] | None = None,
) -> None:
    """The SDK's `start_run`, through our client. The worker's settings override the app's."""
    from durable_pools.client import Client  # slow to import, and few apps start runs
    from durable_pools.client.in_step import steps_tenant
    from durable_pools.settings import LOCATION

    own: dict[str, Any] = {part: os.getenv(LOCATION[part]) or address[part] for part in address}
    async with Client(tenant=steps_tenant(), **own) as client:
        await client.start_run(workflow, input, run_id=run_id, tags=tags)


if __name__ == "__main__":
    main(*sys.argv[1:])
