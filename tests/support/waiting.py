"""Waiting on conditions."""

import os
import socket
import time
from contextlib import suppress
from itertools import count


def until(condition, timeout=30, what=None, every=0.02):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            code = condition.__code__
            where = f"{code.co_filename}:{code.co_firstlineno}"
            raise AssertionError(f"waited {timeout}s in vain for {what or where}")
        time.sleep(every)
    return value


def throughout(seconds, condition, every=0.05):
    """For showing that something does not happen, which only time can."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert condition()
        time.sleep(every)


def free_port():
    """Below the range that the kernel hands out, so that no outgoing connection can take it."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    while True:
        port = 20_000 + worker * 1000 + next(_ports) % 1000
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("", port))
            return port


_ports = count(os.getpid())
