"""Starts a runner process. This imports little, so the runner loads while the supervisor does."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import asdict, fields
from typing import NamedTuple

from durable_pools.runner.options import RunnerOptions
from durable_pools.settings import LOCATION, Settings


class Spawned(NamedTuple):
    process: "subprocess.Popen[bytes]"
    channel: socket.socket
    fault_log: socket.socket  # where the runner writes the traceback of a fatal signal


def runner_options(settings: Settings) -> RunnerOptions:
    return RunnerOptions(*(getattr(settings, each.name) for each in fields(RunnerOptions)))


def spawn(app: str, settings: Settings) -> Spawned:
    channel, their_channel = socket.socketpair()
    fault_log, their_fault_log = socket.socketpair()
    fault_log.setblocking(False)
    their_fault_log.setblocking(False)
    location = {variable: getattr(settings, name) for name, variable in LOCATION.items()}
    with their_channel, their_fault_log:
        descriptors = [their_channel.fileno(), their_fault_log.fileno()]
        arguments = [app, *map(str, descriptors), json.dumps(asdict(runner_options(settings)))]
        process = subprocess.Popen(
            # -P: a file of the user's must not shadow a module that the runner needs to start.
            [sys.executable, "-P", "-m", "durable_pools.launch.child", *arguments],
            pass_fds=descriptors,
            env=os.environ | {variable: value for variable, value in location.items() if value},
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the supervisor, which drains
        )
    return Spawned(process, channel, fault_log)
