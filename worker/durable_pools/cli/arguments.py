"""Turns the text of arguments into values, or into an error of one line."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from durable_pools.declarations import Setting
from durable_pools.errors import StartupError
from durable_pools.wire.durations import parse_duration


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
        sys.stderr.write(f"durable-pools: {error}\n")
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(130)  # as a shell reports a program that Ctrl-C has ended
