"""The `durable-pools` command. Each verb imports what it needs only when it runs."""

from typing import Annotated

import typer

from durable_pools.cli.run import run
from durable_pools.cli.tools import health, send
from durable_pools.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for verb in (run, send, health):
    app.command()(verb)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_show_version)
    ] = False,
) -> None:
    """Python workers for durable workflow engines."""


def main() -> None:
    app()
