"""`durable-pools run`."""

import gc
import os
import sys
from argparse import ArgumentError, ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

from durable_pools.cli.arguments import one_line_errors, parse, require_app
from durable_pools.concurrency import Adaptive, ConcurrencyOption
from durable_pools.declarations import Setting, Text
from durable_pools.errors import StartupError
from durable_pools.launch.spawn import spawner
from durable_pools.settings import SETTINGS, Group, Settings

_RELOAD_DRAIN = "2s"  # a step that takes longer is handed back, and runs again on the new code


class _Number(Text):
    """Any number. One that is out of range takes its default with a warning, as in the engine."""

    def parse(self, text: str) -> float:
        return float(text)


# On the command line, each part of an adaptive concurrency is a flag of its own.
_ADAPTIVE = [
    replace(
        SETTINGS["concurrency"],
        name=f"adaptive_{part.name}",
        default=part.default,
        meaning=part.metadata["meaning"][0].upper() + part.metadata["meaning"][1:] + ".",
        kind=_Number(),
        group=Group.ADAPTIVE,
    )
    for part in fields(Adaptive)
]


# --help lists these first, apart from their groups.
_MOST_USED = ("redis_url", "namespace", "steps", "concurrency", "processes", "log_level")


def _flags() -> Iterator[Setting]:
    for each in SETTINGS.values():
        yield replace(each, group=Group.MOST_USED) if each.name in _MOST_USED else each
        if each.name == "concurrency":
            yield from _ADAPTIVE


FLAGS = list(_flags())


def plain_arguments(words: list[str]) -> dict[str, Any] | None:
    """What Typer would pass to `serve`. None leaves the words to it, for its help or its errors.

    A pod starts this way, because loading Typer would add a third to the worker's own start.
    """
    parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("app", nargs="?", default=os.getenv("DURABLE_APP", ""))
    for each in FLAGS:
        default = os.getenv(each.variable) or None
        parser.add_argument(f"--{each.flag}", dest=each.name, default=default)
    try:
        given, unknown = parser.parse_known_args(words)
    except ArgumentError:
        return None
    return None if unknown or given.app.startswith("-") else vars(given)


def serve(app: str, reload: bool = False, **flags: str | None) -> None:
    with one_line_errors():
        require_app(app)
        if reload:
            from durable_pools.cli.reload import reloading  # slow to import

            settings = _settings(flags | {"drain_timeout": flags["drain_timeout"] or _RELOAD_DRAIN})
            with reloading():
                _serve(app, settings)
        elif not _serve(app, _settings(flags)):
            sys.exit(1)


def _serve(app: str, settings: Settings) -> bool:
    """Returns whether the stop was clean."""
    with spawner(app, settings) as start_runner:
        started = [start_runner() for _ in range(settings.processes)]

        # These are slow to import, so the runners have started first.
        from durable_pools import logs
        from durable_pools.launch import standalone
        from durable_pools.queues.backend import load_drivers

        with _without_opentelemetry():
            load_drivers(settings.servers)
        gc.freeze()
        gc.enable()

        logs.configure(settings.log_format, settings.log_level)
        return standalone.run(settings, started, start_runner)


@contextmanager
def _without_opentelemetry() -> Iterator[None]:
    """redis-py would load all of it that is installed, for metrics that nothing here turns on."""
    if "opentelemetry" in sys.modules:
        yield
        return
    sys.modules["opentelemetry"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules["opentelemetry"]


def _settings(flags: dict[str, str | None]) -> Settings:
    values = parse(SETTINGS.values(), flags)
    values["concurrency"] = _concurrency(values.get("concurrency", ""), parse(_ADAPTIVE, flags))
    if values.get("log_format", "auto") == "auto":
        values["log_format"] = "text" if sys.stderr.isatty() else "json"
    return Settings(**values)


def _concurrency(text: str, adaptive: dict[str, Any]) -> ConcurrencyOption | None:
    text = text.strip().lower()
    if text == "adaptive":
        return {name.removeprefix("adaptive_"): value for name, value in adaptive.items()}
    if adaptive:
        raise StartupError("the --adaptive options need --concurrency adaptive")
    if text and not (text.isdecimal() and int(text) > 0):
        raise StartupError(f"concurrency is a whole number from 1, or adaptive, not {text!r}")
    return int(text) if text else None
