"""`durable-pools send` and `durable-pools health`."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

import typer

from durable_pools.cli.arguments import one_line_errors, parse, seconds
from durable_pools.cli.options import with_flags
from durable_pools.errors import StartupError
from durable_pools.settings import LOCATION, SETTINGS

_LOCATION = [SETTINGS[name] for name in LOCATION]


@with_flags(*_LOCATION)
def send(
    step: Annotated[str, typer.Argument(help="The step's name.")],
    value: Annotated[
        str | None,
        typer.Option(
            "--input",
            metavar="JSON|@FILE",
            help="Its input. @FILE reads a file, and @- standard input.",
        ),
    ] = None,
    count: Annotated[
        int, typer.Option(min=1, max=1_000_000, metavar="NUMBER", help="How many to send.")
    ] = 1,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to wait for each next result.")
    ] = "2m",
    **location: str | None,
) -> None:
    """Try a step on a pool. It needs no engine, and disturbs none that is running."""
    from durable_pools.cli import views
    from durable_pools.step_input import read_input
    from durable_pools.wire.messages import ABSENT

    with one_line_errors():
        patience = seconds("timeout", timeout)
        try:
            parsed = ABSENT if value is None else read_input(value)
        except ValueError as error:
            raise StartupError(str(error)) from None
        _finish(lambda: views.send(_location(location), step, parsed, count, patience))


@with_flags(*_LOCATION)
def health(
    steps: Annotated[
        list[str] | None, typer.Argument(help="Default: every queue that the login may see.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    **location: str | None,
) -> None:
    """Show each queue's depth and workers, and in a pod whether its own worker is ready.

    A worker's login sees only its own queues, and no other workers. An engine's sees all.
    """
    from durable_pools.cli import views

    with one_line_errors():
        _finish(lambda: views.health(_location(location), steps or [], as_json))


def _location(flags: dict[str, str | None]) -> dict[str, Any]:
    return dict.fromkeys(LOCATION) | parse(_LOCATION, flags)


def _finish(work: Callable[[], Coroutine[Any, Any, bool]]) -> None:
    import asyncio

    from durable_pools.client import BrokerError, ClientError

    try:
        succeeded = asyncio.run(work())
    except (BrokerError, ClientError, ValueError) as error:
        failure = StartupError(str(error))
        failure.exit_code = 2 if isinstance(error, ValueError) else 1
        raise failure from None
    raise typer.Exit(0 if succeeded else 1)
