"""The `durable-pools` command. Each verb imports what it needs only when it runs."""

import signal
import sys
from typing import Annotated

import typer

from durable_pools.cli.failures import ask, failures, replay
from durable_pools.cli.help import GroupedHelp
from durable_pools.cli.init import init
from durable_pools.cli.manifest import manifest
from durable_pools.cli.run import run
from durable_pools.cli.tools import health, send
from durable_pools.cli.types import types
from durable_pools.version import __version__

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
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_show_version)
    ] = False,
) -> None:
    """Python workers for durable workflow engines."""
    if context.invoked_subcommand == "run":
        # Until the supervisor sets its own handler there is nothing to drain, so just exit. Without
        # a handler, a container's first process would ignore the signal.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    # The image starts this command with SIGTERM blocked, so that an early one is not lost.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def main() -> None:
    app()
