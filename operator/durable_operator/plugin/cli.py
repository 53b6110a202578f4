"""The `kubectl-durable` command, and the one that kubectl asks for its completions."""

import sys
from contextlib import suppress
from itertools import pairwise
from typing import Any

import typer

from durable_operator.cli import require_operator_extra
from durable_operator.plugin import rollout
from durable_operator.plugin.connect import connect
from durable_operator.plugin.doctor import doctor
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.failures import failures
from durable_operator.plugin.kubectl import POOLS, Kubectl
from durable_operator.plugin.purge import purge
from durable_operator.plugin.restart import restart
from durable_operator.plugin.rotate import rotate
from durable_operator.plugin.run import run
from durable_operator.plugin.send import send
from durable_operator.plugin.simulate import simulate
from durable_operator.plugin.status import status
from durable_operator.plugin.top import top
from durable_operator.plugin.trace import trace

app = typer.Typer(
    help="Inspect and manage Durable Pools.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _verb in (status, top, run, failures, send, doctor, connect, rotate, purge, trace, simulate):
    app.command()(_verb)
app.command()(restart)
app.add_typer(rollout.app, name="rollout")


def main() -> None:
    require_operator_extra()
    try:
        app()
    except Refusal as refusal:
        sys.exit(f"error: {refusal}")


def complete() -> None:
    """The arguments are the words typed so far. The last line printed is kubectl's directive.

    That is :0 to offer file names too, and :4 to offer none.
    """
    *words, partial = sys.argv[1:] or [""]
    command: Any = typer.main.get_command(app)
    for word in words:
        command = getattr(command, "commands", {}).get(word, command)
    choices: list[str] = []
    if hasattr(command, "commands"):
        choices = list(command.commands)
    elif partial.startswith("-"):
        choices = [flag for each in command.params for flag in each.opts]
    elif any(each.name == "pool" for each in command.params) and command.name != "simulate":
        given = dict(pairwise(words))
        cluster = Kubectl(
            context=given.get("--context"),
            kubeconfig=None,
            namespace=given.get("-n") or given.get("--namespace"),
        )
        with suppress(Refusal):
            resource = "namespaces" if words[-1] in ("-n", "--namespace") else POOLS
            choices = [each["metadata"]["name"] for each in cluster.items(resource)]
    ending = ":0" if words[:1] == ["simulate"] else ":4"
    print(*(choice for choice in choices if choice.startswith(partial)), ending, sep="\n")
