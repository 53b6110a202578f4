"""Finds the workers that an APP argument names."""

import asyncio
import importlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

from durable_pools.errors import StartupError
from durable_pools.runner.failures import message_of
from durable_pools.wire.redaction import HIDDEN, URL_PASSWORD, without_passwords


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
        missing = error.name if isinstance(error, ImportError) else None
        advice = _name_clash(module_name) or _name_clash(missing, only_in=Path.cwd())
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{missing}."):
            problem = f"there is no module {missing} in {Path.cwd()} or on the Python path"
            raise StartupError(f"APP {path}: {problem}{advice}") from None
        raise StartupError(f"APP {path}: importing it raised {one_line(error)}{advice}") from error

    try:
        found = reduce(getattr, attribute.split("."), module)
    except AttributeError:
        source = f", which is {file}" if (file := getattr(module, "__file__", None)) else ""
        problem = f"module {module_name} has no {attribute!r}{_name_clash(module_name) or source}"
        raise StartupError(f"APP {path}: {problem}") from None
    return list(found) if isinstance(found, list | tuple) else [found]


def _name_clash(module_name: str | None, only_in: Path | None = None) -> str:
    """Advice, if the standard library has this name. `only_in` must then have it too."""
    name = (module_name or "").partition(".")[0]
    if name not in sys.stdlib_module_names:
        return ""
    if only_in and not ((only_in / f"{name}.py").exists() or (only_in / name).is_dir()):
        return ""
    return f". Python's standard library has a module named {name}: give yours another name"


def one_line(error: BaseException) -> str:
    """For the cause of a failed start, which the operator shows in the pool's status."""
    name, message = type(error).__name__, without_our_passwords(message_of(error))
    line = " ".join((message if message.startswith(name) else f"{name}: {message}").split())[:500]
    return line.encode(errors="backslashreplace").decode()  # a file's name may not be Unicode


def without_our_passwords(text: str) -> str:
    """Also hides a piece of a password in this process's variables, where the text quotes it.

    A parser that takes an unescaped "/" for the end of the host quotes what came before as a port.
    """
    text = without_passwords(text)
    for match in filter(None, map(URL_PASSWORD.search, os.environ.values())):
        for piece in filter(None, {match["password"], *re.split("[/?#@:]", match["password"])}):
            text = re.sub(rf"""(?<=["':]){re.escape(piece)}(?=["'@])""", HIDDEN, text)
    return text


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
