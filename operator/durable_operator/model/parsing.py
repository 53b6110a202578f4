"""Checks what the API server has accepted, and names the field that the operator cannot use."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

M = TypeVar("M", bound=BaseModel)

MAX_DEPTH = 32  # of objects and lists. The deepest field of a real pod template is at about 15.


class InvalidField(ValueError):
    """Its message starts with the field's path."""


def parse(model: type[M], value: Any, path: str) -> M:
    _check_depth(value, path)
    try:
        return model.model_validate(value)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        field = "".join(
            f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"]
        )
        raise InvalidField(
            f"{path}{field} cannot be read: {first['msg']}. Fix it, and check that the CRDs are "
            "of the same version as the operator."
        ) from None


def check_key_part(path: str, text: str) -> None:
    """Refuses a character that is newer than this Python's Unicode tables.

    The API server has its own tables, so it may have found nothing wrong with it.
    """
    for character in text:
        if not character.isprintable():
            raise InvalidField(
                f"{path} has the character U+{ord(character):04X}, which the operator does not "
                "know to be printable. Use another."
            )


def _check_depth(value: Any, path: str, depth: int = 0) -> None:
    if not isinstance(value, dict | list):
        return
    if depth > MAX_DEPTH:
        raise InvalidField(f"{path} is nested more than {MAX_DEPTH} deep. Remove what is in it.")
    for name, child in value.items() if isinstance(value, dict) else enumerate(value):
        is_named = depth < 2 and isinstance(name, str)  # the path stays short enough to read
        _check_depth(child, f"{path}.{name}" if is_named else path, depth + 1)
