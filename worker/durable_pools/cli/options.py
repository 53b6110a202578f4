"""Turns the declarations of settings into a verb's flags, and the flags' text into values."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

import typer

from durable_pools.declarations import Choice, Setting
from durable_pools.errors import StartupError
from durable_pools.wire.durations import parse_duration

Verb = TypeVar("Verb", bound=Callable[..., None])
APP = Annotated[
    str, typer.Argument(envvar="DURABLE_APP", help="module:attribute of a Worker, or of a list.")
]


def require_app(app: str) -> str:
    if not app:
        raise StartupError("no APP: name one, as in payments.steps:worker, or set DURABLE_APP")
    return app


def with_flags(*settings: Setting) -> Callable[[Verb], Verb]:
    """Gives a verb a flag for each setting. Their text arrives in its `**` parameter."""

    def add(verb: Verb) -> Verb:
        *own, _ = inspect.signature(verb).parameters.values()
        signature = inspect.Signature([*own, *map(_parameter, settings)])
        vars(verb)["__signature__"] = signature  # which is what Typer reads
        return verb

    return add


def _parameter(setting: Setting) -> inspect.Parameter:
    kind = setting.kind
    option = typer.Option(
        f"--{setting.flag}",
        envvar=setting.variable,
        help=setting.meaning,
        metavar="|".join(kind.options) if isinstance(kind, Choice) else type(kind).__name__.upper(),
        show_default=setting.written_default or False,
        rich_help_panel=setting.group,
    )
    annotation = Annotated[str | None, option]
    return inspect.Parameter(
        setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def parse(settings: Iterable[Setting], flags: Mapping[str, str | None]) -> dict[str, Any]:
    """The value of each of these settings that was given."""
    values = {}
    for each in settings:
        if text := flags[each.name]:
            with _naming(each.flag):
                values[each.name] = each.kind.parse(text)
    return values


def seconds(flag: str, text: str) -> float:
    with _naming(flag):
        return parse_duration(text.strip())


@contextmanager
def _naming(flag: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise StartupError(f"{flag}: {error}") from None


@contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        yield
    except StartupError as error:
        typer.echo(f"durable-pools: {error}", err=True)
        raise typer.Exit(error.exit_code) from None
