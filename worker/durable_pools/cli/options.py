"""Turns the declarations of settings into a verb's flags, and the flags' text into values."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

import typer

from durable_pools.declarations import Choice, Setting, Text
from durable_pools.errors import StartupError
from durable_pools.wire.durations import parse_duration

Verb = TypeVar("Verb", bound=Callable[..., None])
APP = Annotated[
    str,
    typer.Argument(
        envvar="DURABLE_APP",
        help="A Worker, or a list of them, as module:attribute. Default: $DURABLE_APP.",
    ),
]


def require_app(app: str) -> str:
    if not app:
        raise StartupError("no APP: name one, as in payments.steps:worker, or set DURABLE_APP")
    return app


def checked_image(flag: str, image: str) -> str:
    """An unset variable in a script is the usual cause of an empty part."""
    if not re.fullmatch(r"\w[\w.-]*([/:@][\w.+-]+)*", image, re.ASCII):
        raise StartupError(
            f"{flag} is {image!r}, and must be an image, as in registry.example.com/payments:1.4"
        )
    return image


def with_flags(*settings: Setting) -> Callable[[Verb], Verb]:
    """Gives a verb a flag for each setting. Their text arrives in its `**` parameter."""

    def add(verb: Verb) -> Verb:
        *own, _ = inspect.signature(verb).parameters.values()
        signature = inspect.Signature([*own, *map(_parameter, settings)])
        vars(verb)["__signature__"] = signature  # which is what Typer reads
        return verb

    return add


def _parameter(setting: Setting) -> inspect.Parameter:
    option = typer.Option(
        f"--{setting.flag}",
        envvar=setting.variable,
        help=setting.meaning,
        metavar=_metavar(setting.kind),
        show_default=setting.written_default or False,
        rich_help_panel=setting.group,
    )
    annotation = Annotated[str | None, option]
    return inspect.Parameter(
        setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _metavar(kind: Text) -> str:
    return (
        "|".join(kind.options)
        if isinstance(kind, Choice)
        else type(kind).__name__.strip("_").upper()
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
