"""Reads an exception that a step raised. It is user code, so any part of it may raise in turn."""

import asyncio
import concurrent
import contextlib
import sys
import traceback
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path
from types import FrameType
from typing import Any

from durable_pools.errors import FatalError, HandOver, RetryAfter
from durable_pools.wire.payloads import PayloadError

MAX_MESSAGE_CHARACTERS = 8192

# The files of what may stand between the runner's loop and a step's code.
_OUR_FOLDER = Path(__file__).parent.parent
_CALLERS = (
    *(f"{each}/" for each in (_OUR_FOLDER, *asyncio.__path__, *concurrent.__path__)),
    contextlib.__file__,
    "<frozen importlib",
)


def retry_after(error: BaseException) -> float | None:
    """A TaskGroup raises a group, which counts if it holds nothing but RetryAfter."""
    leaves = _leaves(error)
    waits = [each.seconds for each in leaves if isinstance(each, RetryAfter)]
    return max(waits) if len(waits) == len(leaves) else None


def is_hand_over(error: BaseException) -> bool:
    return all(isinstance(each, HandOver) for each in _leaves(error))


def fatal_error_in(error: BaseException) -> BaseException | None:
    """The error itself, or the first in a group, if it says that a retry is of no use."""
    sdk = sys.modules.get("durable_worker")  # an app that uses it has imported it
    fatal = (FatalError, sdk.FatalError) if sdk else FatalError
    return next((each for each in _leaves(error) if isinstance(each, fatal)), None)


def details_of(fatal: BaseException) -> dict[str, Any]:
    details = {}
    for key in ("code", "details"):
        with suppress(BaseException):
            if (value := getattr(fatal, key)) is not None:
                details[key] = value
    return details


def message_of(error: BaseException) -> str:
    """For most errors just their text, as the engine's other workers report them."""
    name = type(error).__name__
    try:
        text = str.__str__(str(error))[:MAX_MESSAGE_CHARACTERS]
    except BaseException:
        return f"{name}: <exception str() failed>"
    if not text.strip():
        return name
    # A KeyError's text is only the key, and a SystemExit's only its argument.
    says_nothing = type(error).__str__ is KeyError.__str__ or not isinstance(error, Exception)
    return f"{name}: {text}" if says_nothing else text


def left_out(what: str, error: Exception) -> str:
    """A note in the place of something that could not be written, but need not fail its step."""
    cause = str(error) if isinstance(error, PayloadError) else f"raised {message_of(error)}"
    return f"(left out: {what} {cause})"


def stack_of(error: BaseException) -> str:
    """The traceback, from the first frame of the user's code."""
    try:
        described = traceback.TracebackException.from_exception(error, compact=True)
        _drop_callers(described)
        lines = list(described.format())
    except BaseException:
        frames = traceback.format_tb(object.__getattribute__(error, "__traceback__"))
        last = f"{type(error).__name__}: {message_of(error)}\n"
        lines = ["Traceback (most recent call last):\n", *frames, last]
    return "".join(lines)


def places_of(frames: list[FrameType]) -> str:
    """A line for each frame, from the first of the user's code."""
    own = dropwhile(lambda frame: frame.f_code.co_filename.startswith(_CALLERS), frames)
    return "\n".join(
        f'  File "{x.f_code.co_filename}", line {x.f_lineno}, in {x.f_code.co_name}' for x in own
    )


def _drop_callers(outermost: traceback.TracebackException) -> None:
    """An error that never passed through the user's code keeps all of its frames."""
    callers = _CALLERS
    if sdk := sys.modules.get("durable_worker"):
        callers += tuple(f"{folder}/" for folder in sdk.__path__)
    errors = [outermost]
    for each in errors:
        errors += filter(None, [each.__cause__, each.__context__, *(each.exceptions or ())])
        if own := list(dropwhile(lambda frame: frame.filename.startswith(callers), each.stack)):
            each.stack[:] = own


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for each in error.exceptions for leaf in _leaves(each)]
    return [error]
