"""Finds the workers that an APP argument names."""

import asyncio
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

from durable_pools.errors import StartupError
from durable_pools.runner.failures import message_of


def load_workers(path: str) -> list[Any]:
    module_name, _, attribute = path.strip().partition(":")
    parts = (*module_name.split("."), *attribute.split("."))
    if module_name.endswith(".py") or not all(part.isidentifier() for part in parts):
        raise StartupError(f"APP is module:attribute, as in payments.steps:worker, not {path!r}")

    sys.path.insert(0, str(Path.cwd()))
    try:
        with _refusing_to_serve_on_import(module_name):
            module = importlib.import_module(module_name)
    except StartupError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(
            f"{error.name}."
        ):
            raise StartupError(
                f"APP {path}: there is no module {error.name} in {Path.cwd()} or on the Python path"
            ) from None
        raise StartupError(f"APP {path}: importing it raised {one_line(error)}") from error

    try:
        found = reduce(getattr, attribute.split("."), module)
    except AttributeError:
        raise StartupError(f"APP {path}: module {module_name} has no {attribute!r}") from None
    return list(found) if isinstance(found, list | tuple) else [found]


def one_line(error: BaseException) -> str:
    name, message = type(error).__name__, message_of(error)
    line = " ".join((message if message.startswith(name) else f"{name}: {message}").split())[:500]
    return line.encode(errors="backslashreplace").decode()  # a file's name may not be Unicode


@contextmanager
def _refusing_to_serve_on_import(module_name: str) -> Iterator[None]:
    """Each of durable-worker's ways to serve goes through asyncio.run, and never returns."""
    real_run = asyncio.run

    def run(main: Any, **options: Any) -> Any:
        frame = getattr(main, "cr_frame", None)
        if frame and frame.f_globals.get("__name__", "").startswith("durable_worker."):
            main.close()
            raise StartupError(
                f"{module_name} starts serving when it is imported: move its run_workers(), "
                'run_all() or run() under `if __name__ == "__main__":`'
            )
        return real_run(main, **options)

    asyncio.run = run
    try:
        yield
    finally:
        if asyncio.run is run:  # nest_asyncio replaces it for good
            asyncio.run = real_run
