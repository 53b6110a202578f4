"""A runner process: the in-process runner behind a socket. `spawn` gives it its arguments."""

import asyncio
import atexit
import ctypes
import faulthandler
import json
import logging
import os
import signal
import socket
import sys
import threading
from typing import NoReturn, cast

import uvloop

from durable_pools.errors import StartupError
from durable_pools.runtime import logs
from durable_pools.runtime.protocol import Receiver, Reports, Sender
from durable_pools.runtime.runner.app import App
from durable_pools.runtime.runner.loading import load_workers
from durable_pools.runtime.runner.runner import Runner

_PR_SET_PDEATHSIG = 1


def main(
    app_path: str, descriptor: str, last_words: str, log_format: str, log_level: str, brief: str
) -> NoReturn:
    if sys.platform == "linux":
        # A step that outlived its supervisor would run on with no lease, beside its own rerun.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    faulthandler.enable(int(last_words), all_threads=False)
    logs.configure(log_format, log_level)
    channel = socket.socket(fileno=int(descriptor))
    channel.set_inheritable(False)
    sending = threading.Lock()

    def send(frame: bytes) -> None:
        # Blocking and at once: a result must not wait behind a step that blocks the loop.
        with sending:
            channel.sendall(frame)

    async def serve(runner: Runner) -> None:
        def receive() -> None:
            if not (data := channel.recv(2**18)):
                _exit(1)
            receiver.feed(data)

        def unblock(*_: object) -> None:
            if not sending.locked():  # an exception now would cut a frame in two
                runner.break_overdue_step()

        receiver = Receiver(runner)
        loop = asyncio.get_running_loop()
        loop.set_default_executor(runner.threads)
        loop.add_reader(channel, receive)
        channel.setblocking(True)  # which add_reader undoes
        signal.signal(signal.SIGUSR2, unblock)
        await runner.serve()
        _exit(0)

    reports = cast(Reports, Sender(send))
    try:
        app = App(load_workers(app_path), json.loads(brief))
        uvloop.run(serve(Runner(app, reports)))
    except StartupError as error:
        if error.__cause__ is not None:
            logging.getLogger(__name__).error("the app failed to start", exc_info=error.__cause__)
        reports.refused(str(error), error.exit_code)
    _exit(1)


def _exit(code: int) -> NoReturn:
    """Leave without waiting for threads, which a step may have left running."""
    atexit._run_exitfuncs()  # trace and error exporters flush here
    sys.stdout.flush()
    os._exit(code)


if __name__ == "__main__":
    main(*sys.argv[1:])
