"""`durable-pools run --reload`: start again whenever the app's code changes."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import typer
import watchfiles

from durable_pools.errors import StartupError

_POLL_MS = 100


@contextmanager
def reloading() -> Iterator[None]:
    """A change under this folder stops the worker as SIGTERM does, and then runs it again."""
    # Python takes cached bytecode for current if the source has the same size and the same second.
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    has_changed, is_over = threading.Event(), threading.Event()
    changes = watchfiles.watch(
        Path.cwd(),
        watch_filter=watchfiles.PythonFilter(),
        stop_event=is_over,
        rust_timeout=_POLL_MS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    next(changes)  # it is watching from here on, before the app is read

    def stop_on_change() -> None:
        if changed := next(filter(None, changes), None):
            typer.echo(f"durable-pools: {min(changed)[1]} has changed: reloading", err=True)
            has_changed.set()
            os.kill(os.getpid(), signal.SIGTERM)

    watcher = threading.Thread(target=stop_on_change, daemon=True)
    try:
        with suppress(SystemExit):  # which is how SIGTERM ends a worker that is not yet serving
            watcher.start()
            try:
                yield
            except StartupError as error:
                signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
                typer.echo(f"durable-pools: {error}; waiting for a change", err=True)
                has_changed.wait()
    finally:
        signal.signal(signal.SIGTERM, lambda *_: None)
        is_over.set()
        watcher.join()
    if has_changed.is_set():
        os.execv(sys.executable, sys.orig_argv)
