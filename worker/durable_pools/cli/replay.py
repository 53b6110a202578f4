"""What `durable-pools replay` does: one start of one job, in a real runner with no supervisor."""

import asyncio
import faulthandler
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from durable_pools import logs
from durable_pools.cli.loading import loaded
from durable_pools.errors import FatalError, StartupError
from durable_pools.launch.leaving import leave
from durable_pools.runner import loops
from durable_pools.runner.app import App
from durable_pools.runner.checkpoints import Checkpoint
from durable_pools.runner.failures import stack_of
from durable_pools.runner.messages import BadTask, Cancel, Deferred, Finished, Start
from durable_pools.runner.runner import Runner
from durable_pools.settings import Settings
from durable_pools.supervisor.scheduler import GRACE_SECONDS
from durable_pools.testing.recorder import Ending, Recorder, Recording
from durable_pools.testing.saves import Saves
from durable_pools.wire.failures import FailureRecord
from durable_pools.wire.messages import Json, Kind, timeout_failure
from durable_pools.wire.payloads import PayloadError

_TICKET = 0


def run_again(
    app_path: str,
    settings: Settings,
    record: FailureRecord,
    task: bytes,
    *,
    with_debugger: bool,
    with_timeout: bool,
) -> NoReturn:
    """Prints the result as JSON, and ends the process even if the step's thread has not stopped."""
    faulthandler.enable(all_threads=False)  # a crash that happens again ends this process too
    logs.configure(settings.log_format, settings.log_level)
    output = os.fdopen(os.dup(1), "w")

    with loaded(app_path, settings) as app:

        async def replay() -> NoReturn:
            recorder = Recorder(app, is_draining=False)
            start = Start([(_TICKET, task)], _checkpoints(app, record, task))
            timeout = app.manifest.timeouts.get(record.step) if with_timeout else None
            asyncio.get_running_loop().set_default_executor(recorder.runner.shared.threads)
            await recorder.open()
            recording = recorder.record(_TICKET, None, Saves())
            recorder.runner.handle(start)
            result = await _result(recorder, recording, timeout)
            print(json.dumps(result, indent=2), file=output, flush=True)
            if with_debugger:  # inside the lifespan, so that what it has opened can be used
                _debug(recording.so_far.exception, output.fileno())
            await recorder.close()
            leave(int(result["status"] == "failed"))

        try:
            loops.run(replay, settings.event_loop)
        except StartupError as error:
            if error.__cause__:
                print(stack_of(error.__cause__), file=sys.stderr)
            raise
    raise AssertionError("the process has ended")


def _checkpoints(app: App, record: FailureRecord, task: bytes) -> dict[int, bytes] | None:
    if record.checkpoint is None:
        return None
    try:
        return {_TICKET: Checkpoint(task, app.bounds).as_stored(record.checkpoint)}
    except (FatalError, PayloadError) as error:
        raise StartupError(f"the record's checkpoint cannot be used: {error}") from None


async def _result(recorder: Recorder, recording: Recording, timeout: float | None) -> Json:
    if timeout is None:
        return _described(await recording.ending)
    deadline = time.monotonic() + timeout
    _unblock_the_loop(recorder.runner, after=timeout + GRACE_SECONDS)
    await asyncio.wait([recording.ending], timeout=timeout)
    if recording.ending.done() and time.monotonic() < deadline:
        return _described(recording.ending.result())
    stops: list[Callable[[], None]] = [
        lambda: recorder.runner.handle(Cancel(_TICKET)),
        recorder.runner.break_overdue_threads,
    ]
    for stop in stops:
        stop()
        await asyncio.wait([recording.ending], timeout=GRACE_SECONDS)
    if error := recording.so_far.exception:
        print(f"At its timeout, the step was here:\n{stack_of(error)}", file=sys.stderr)
    return {"status": "failed", "error": timeout_failure(timeout)}


def _unblock_the_loop(runner: Runner, after: float) -> None:
    """As a supervisor would. It does nothing to a step that has ended by then."""
    signal.signal(signal.SIGUSR2, lambda *_: runner.break_overdue_step())
    timer = threading.Timer(after, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR2))
    timer.daemon = True
    timer.start()


def _described(ending: Ending | None) -> Json:
    match ending:
        case Finished(kind=kind, payload=payload, stack=stack):
            result: Json = json.loads(payload)
            # A step's stack has been logged, in a form that can be read. A FatalError has none.
            if stack and (not result["error"].pop("stack", None) or kind is Kind.DECISION):
                print(stack, file=sys.stderr)
            shown = ("status", "output", "error", "commands")
            return {name: result[name] for name in shown if name in result}
        case Deferred(seconds):
            return {"status": "deferred", "retryAfter": seconds}
        case BadTask(_, reason):
            return {"status": "failed", "error": {"message": reason}}
    return {"status": "handed over"}


def _debug(error: BaseException | None, stdout: int) -> None:
    import pdb

    while isinstance(error, BaseExceptionGroup):  # a TaskGroup raises it, and not the step's code
        error = error.exceptions[0]
    if error is None or error.__traceback__ is None:
        print("The step's code raised nothing, so there is nothing to debug.", file=sys.stderr)
        return
    sys.stdout.flush()
    os.dup2(stdout, 1)
    pdb.post_mortem(error.__traceback__)
