"""The `kubectl-durable` command."""

import sys

import typer

from durable_operator.cli import require_operator_extra
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.simulate import simulate

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(simulate)


@app.callback()
def _plugin() -> None:
    """Look after Durable Pools."""


def main() -> None:
    require_operator_extra()
    try:
        app()
    except Refusal as refusal:
        sys.exit(f"error: {refusal}")
