"""Ends a runner process as Python itself would, but without waiting for what steps left running."""

import atexit
import os
import sys
import threading
import time
from typing import NoReturn

_PATIENCE_SECONDS = 1


def leave(code: int) -> NoReturn:
    _shut_down_executors()
    # multiprocessing's own handler waits for every child process, so it is run last and apart.
    multiprocessing = sys.modules.get("multiprocessing.util")
    if multiprocessing:
        atexit.unregister(multiprocessing._exit_function)
    atexit._run_exitfuncs()  # trace and error exporters flush here
    if multiprocessing:
        threading.Timer(_PATIENCE_SECONDS, _kill_child_processes).start()
        multiprocessing._exit_function()
    sys.stdout.flush()
    os._exit(code)


def _shut_down_executors() -> None:
    """The pools of concurrent.futures and joblib end through these hooks, before atexit's."""
    hooks = threading._threading_atexits  # type: ignore[attr-defined]
    threads = [threading.Thread(target=hook, daemon=True) for hook in reversed(hooks)]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))


def _kill_child_processes() -> None:
    for child in sys.modules["multiprocessing"].active_children():
        child.kill()
