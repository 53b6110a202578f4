"""`durable-pools run`."""

import gc
import sys
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Annotated, Any

import typer

from durable_pools.cli.options import APP, one_line_errors, parse, require_app, with_flags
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


@with_flags(*_flags())
def run(
    app: APP = "",
    reload: Annotated[
        bool,
        typer.Option("--reload", help="Start again when a Python file under this folder changes."),
    ] = False,
    **flags: str | None,
) -> None:
    """Serve an app's steps until SIGTERM or Ctrl-C, then finish those that are running.

    On your own machine, this is usually enough: durable-pools run steps:worker --reload
    """
    with one_line_errors():
        require_app(app)
        if reload:
            from durable_pools.cli.reload import reloading  # slow to import

            settings = _settings(flags | {"drain_timeout": flags["drain_timeout"] or _RELOAD_DRAIN})
            with reloading():
                _serve(app, settings)
        elif not _serve(app, _settings(flags)):
            raise typer.Exit(1)


def _serve(app: str, settings: Settings) -> bool:
    """Returns whether the stop was clean."""
    with spawner(app, settings) as start_runner:
        started = [start_runner() for _ in range(settings.processes)]

        gc.disable()  # imports make many objects that last, and no garbage
        from durable_pools import logs
        from durable_pools.launch import standalone  # slow to import, so the runners start first

        gc.freeze()
        gc.enable()

        logs.configure(settings.log_format, settings.log_level)
        return standalone.run(settings, started, start_runner)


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
