"""The `durable-operator` command."""

import gc
import json
import logging
import secrets
import sys
from collections.abc import Awaitable, Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

import typer
import uvloop

if TYPE_CHECKING:
    from durable_operator.cluster.client import Api

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True)
def operate(
    context: typer.Context,
    namespace: Annotated[
        str,
        typer.Option(
            envvar="DURABLE_OPERATOR_NAMESPACE",
            help="The operator's own namespace, which holds its Lease and the brokers' Secrets.",
        ),
    ],
    http_port: Annotated[
        int | None,
        typer.Option(envvar="DURABLE_HTTP_PORT", help="Serve /healthz, /readyz and /metrics."),
    ] = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Log Kopf's own activity too.")
    ] = False,
) -> None:
    """Run the operator for every namespace, in a cluster or from a kubeconfig."""
    require_operator_extra()
    context.obj = namespace
    if context.invoked_subcommand is None:
        import kopf

        from durable_operator.main import Operator

        form = kopf.LogFormat.FULL if sys.stderr.isatty() else kopf.LogFormat.JSON
        kopf.configure(verbose=verbose, log_format=form)
        logging.getLogger("kopf").setLevel(logging.DEBUG if verbose else logging.WARNING)
        # The cache is large and long-lived, and the garbage collector would walk all of it at every
        # burst of events.
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)
        # The API server stores a podTemplate that is nested 10,000 deep. If the JSON parser gave up
        # on it, no listing or watch of any pool would get through.
        sys.setrecursionlimit(20_000)
        _with_api(lambda api: Operator(api, namespace).run(http_port))


@app.command()
def ensure_login(context: typer.Context, secret: str) -> None:
    """Make a Secret with a username and a random password, unless it exists."""
    from durable_operator.cluster.secrets import ensure_secret
    from durable_operator.model.objects import Key

    login = {"username": "admin", "password": secrets.token_hex(32)}
    _with_api(lambda api: ensure_secret(api, Key(context.obj, secret), login))


@app.command(hidden=True)
def admin(context: typer.Context, request: str) -> None:
    """Run one of the kubectl plugin's admin commands, and print its answer."""
    from durable_operator.admin import run_command

    wanted = json.loads(request)

    async def answer(api: "Api") -> None:
        print(json.dumps(await run_command(api, context.obj, wanted)))

    _with_api(answer, wanted.get("context"), wanted.get("kubeconfig"))


def require_operator_extra() -> None:
    if find_spec("kopf") is None:
        sys.exit('This command needs the operator extra: pip install "durable-pools[operator]"')


def _with_api(action: Callable[["Api"], Awaitable[object]], *where: str | None) -> None:
    from durable_operator.cluster.client import Api, ApiError
    from durable_operator.cluster.credentials import NoCluster

    async def connected() -> None:
        api = await Api.connect(*where)
        try:
            await action(api)
        finally:
            await api.close()

    try:
        uvloop.run(connected())
    except (ApiError, NoCluster) as error:
        sys.exit(f"durable-operator: {error}")


def main() -> None:
    app()
