"""Turns the declarations of settings into a verb's flags."""

import inspect
from collections.abc import Callable
from typing import Annotated, TypeVar

import typer

from durable_pools.declarations import Choice, Setting, Text

Verb = TypeVar("Verb", bound=Callable[..., None])
APP = Annotated[
    str,
    typer.Argument(
        envvar="DURABLE_APP",
        help="A Worker, or a list of them, as module:attribute. Default: $DURABLE_APP.",
    ),
]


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
