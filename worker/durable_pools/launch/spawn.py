"""Starts runner processes. This imports little, so that they load while the supervisor does."""

import json
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import NamedTuple

from durable_pools.launch.environment import runner_environment
from durable_pools.launch.home import writable_home
from durable_pools.launch.temporary import runner_folder, worker_folder
from durable_pools.runner.options import RunnerOptions
from durable_pools.settings import Settings


class Spawned(NamedTuple):
    process: "subprocess.Popen[bytes]"
    channel: socket.socket
    fault_log: socket.socket  # where the runner writes the traceback of a fatal signal
    remove_files: Callable[[], None]  # for when it has ended


def runner_options(settings: Settings) -> RunnerOptions:
    return RunnerOptions(
        **{each.name: getattr(settings, each.name) for each in fields(RunnerOptions)}
    )


@contextmanager
def spawner(app: str, settings: Settings) -> Iterator[Callable[[], Spawned]]:
    """Gives a function that starts one runner."""
    options, environment = runner_options(settings), runner_environment(settings)
    try:
        temporary = Path(tempfile.gettempdir())
    except FileNotFoundError:  # nothing can be written here, so nothing can be left behind
        yield partial(_spawn, app, options, environment, None)
        return
    with worker_folder(temporary) as folder:
        environment |= writable_home(environment, temporary)
        yield partial(_spawn, app, options, environment, folder)


def _spawn(
    app: str, options: RunnerOptions, environment: dict[str, str], folder: Path | None
) -> Spawned:
    channel, their_channel = socket.socketpair()
    fault_log, their_fault_log = socket.socketpair()
    fault_log.setblocking(False)
    their_fault_log.setblocking(False)
    files = ExitStack()
    if folder is not None:
        environment = environment | {"TMPDIR": str(files.enter_context(runner_folder(folder)))}
    with their_channel, their_fault_log:
        descriptors = [their_channel.fileno(), their_fault_log.fileno()]
        arguments = [app, *map(str, descriptors), json.dumps(asdict(options))]
        process = subprocess.Popen(
            # -P: a file of the user's must not shadow a module that the runner needs to start.
            [sys.executable, "-P", "-m", "durable_pools.launch.child", *arguments],
            pass_fds=descriptors,
            env=environment,
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the supervisor, which drains
        )
    return Spawned(process, channel, fault_log, files.close)
