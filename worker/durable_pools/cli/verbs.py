"""The verbs, their flags and their help. Each verb imports what it needs only when it runs."""

from typing import Annotated

import typer

from durable_pools.cli.failures import ask, failures, replay
from durable_pools.cli.help import GroupedHelp
from durable_pools.cli.init import init
from durable_pools.cli.manifest import manifest
from durable_pools.cli.options import APP, with_flags
from durable_pools.cli.run import FLAGS, serve
from durable_pools.cli.tools import health, send
from durable_pools.cli.types import types
from durable_pools.version import __version__


@with_flags(*FLAGS)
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
    serve(app, reload, **flags)


app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for verb in (init, run, send, health, failures, replay, manifest, types):
    app.command(cls=GroupedHelp)(verb)
app.command(hidden=True)(ask)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def _before_any_verb(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_show_version)
    ] = False,
) -> None:
    """Python workers for durable workflow engines."""
