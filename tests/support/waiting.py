"""Waiting on conditions."""

import atexit
import socket
import time
from contextlib import suppress
from functools import cache
from itertools import cycle

_BLOCK = 400  # ports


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
    while True:
        port = next(_own_ports())
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("", port))
            return port


@cache
def _own_ports():
    """A block of ports that no other test process uses, since this one listens on its first."""
    for first in range(30_000 - _BLOCK, 20_000, -_BLOCK):
        with suppress(OSError):
            atexit.register(socket.create_server(("127.0.0.1", first)).close)
            return cycle(range(first + 1, first + _BLOCK))
    raise OSError("Other test processes hold every block of ports from 20000 to 30000.")
