"""Imports an app for a verb that prints something about it, and serves nothing."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from durable_pools.launch.spawn import runner_options
from durable_pools.runner.app import App
from durable_pools.runner.loading import load_workers
from durable_pools.settings import Settings


@contextmanager
def loaded(app: str, settings: Settings) -> Iterator[App]:
    """Meanwhile, what the app prints goes to stderr, so that it cannot end up in the verb's output.

    That is done by file descriptor, which also holds for C libraries and child processes.
    """
    real = os.dup(1)
    os.dup2(2, 1)
    try:
        yield App(load_workers(app), runner_options(settings))
    finally:
        sys.stdout.flush()
        os.dup2(real, 1)
        os.close(real)
