"""Options that several verbs share. Each has a DURABLE_* variable."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from durable_pools.errors import StartupError
from durable_pools.wire.durations import parse_duration


def option(name: str, help: str, panel: str | None = None, **more: Any) -> Any:  # noqa: A002
    variable = f"DURABLE_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, help=help, rich_help_panel=panel, **more)


def seconds(name: str, text: str) -> float:
    try:
        return parse_duration(text.strip())
    except ValueError as error:
        raise StartupError(f"{name}: {error}") from None


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


@contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        yield
    except StartupError as error:
        typer.echo(f"durable-pools: {error}", err=True)
        raise typer.Exit(error.exit_code) from None


_WHERE = "Where the work is"
RedisUrl = Annotated[str, option("redis-url", "redis:// or rediss://, with any login.", _WHERE)]
RedisCaFile = Annotated[str | None, option("redis-ca-file", "CA certificates, as PEM.", _WHERE)]
Transport = Annotated[str, option("transport", "bullmq or adonis-queue.", _WHERE)]
Prefix = Annotated[str | None, option("prefix", "The engine's prefix, if not durable.", _WHERE)]
Namespace = Annotated[str | None, option("namespace", "The engine's namespace.", _WHERE)]
Partition = Annotated[str | None, option("partition", "The partition.", _WHERE)]
KeyPrefix = Annotated[str, option("key-prefix", "adonis-queue: the Redis keyPrefix.", _WHERE)]
ControlPrefix = Annotated[
    str, option("control-prefix", "adonis-queue: the control plane's, if not durable.", _WHERE)
]
