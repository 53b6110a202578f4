"""Starts a runner process. This imports little, so the runner loads while the supervisor does."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import dataclass

from durable_pools.runtime.protocol import Brief
from durable_pools.settings import LOCATION, Settings


def brief_of(settings: Settings) -> Brief:
    return Brief(
        steps=list(settings.steps),
        workflows=list(settings.workflows),
        partition=settings.partition,
        max_bytes=settings.max_payload_bytes,
        max_depth=settings.max_payload_depth,
    )


@dataclass(frozen=True)
class Spawned:
    process: "subprocess.Popen[bytes]"
    channel: socket.socket
    last_words: socket.socket  # the traceback of a fatal signal


def spawn(app: str, settings: Settings, log_format: str, log_level: str) -> Spawned:
    ours, theirs = socket.socketpair()
    ear, mouth = socket.socketpair()
    ear.setblocking(False)
    mouth.setblocking(False)
    location = {variable: getattr(settings, name) for name, variable in LOCATION.items()}
    with theirs, mouth:
        descriptors = [theirs.fileno(), mouth.fileno()]
        arguments = [app, *map(str, descriptors), log_format, log_level]
        process = subprocess.Popen(
            # -P: a file of the user's must not shadow a module that the runner needs to start.
            [
                *(sys.executable, "-P", "-m", "durable_pools.runtime.runner"),
                *(*arguments, json.dumps(brief_of(settings))),
            ],
            pass_fds=descriptors,
            env=os.environ | {variable: value for variable, value in location.items() if value},
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the supervisor, which drains
        )
    return Spawned(process, ours, ear)
