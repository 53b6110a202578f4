"""Matches an object's keys with a type's fields, and finds the keys that only resemble one."""

from collections.abc import Iterator
from typing import Any

from durable_pools.values.problems import ValueProblem
from durable_pools.values.schemas import NO_DEFAULT, Field, Path

UNKNOWN: Any = object()  # in the place of a validated result, where there is none to be had
NOT_THERE = object()
_NO_SEPARATORS = str.maketrans("", "", "_- ")


def look_up(field: Field, given: Any) -> tuple[Path, Any]:
    for path in field.paths:
        found = given
        try:
            for key in path:
                found = found[key]
        except (LookupError, TypeError):
            continue
        return path, found
    return (), NOT_THERE


def field_of(result: Any, name: str) -> Any:
    if isinstance(result, dict):
        return result.get(name, UNKNOWN)
    # Reading a deprecated field of a model as an attribute would warn.
    stored = getattr(result, "__dict__", {})
    return stored[name] if name in stored else getattr(result, name, UNKNOWN)


def misspelt(
    unread: list[str], fields: list[Field], given: dict[Any, Any], converted: Any
) -> Iterator[ValueProblem]:
    """The keys that no field reads, and that are a field's name in another style.

    `converted` is the result if a validator of the user's saw the keys first.
    """
    resembled = {
        _without_style(spelling): each
        for each in fields
        for spelling in (each.name, *(path[0] for path in each.paths if len(path) == 1))
    }
    for key in unread:
        if (field := resembled.get(_without_style(key))) is None:
            continue
        if any(path[0] == key for path in field.paths):  # a later choice among its aliases
            continue
        _, item = look_up(field, given)
        if item is not NOT_THERE and (item == given[key] or key.startswith("_")):
            continue  # it was sent under both names, or this is MongoDB's _id beside an id
        if converted is not NOT_THERE and _has_used(converted, field, given[key]):
            continue
        expected = ".".join(map(str, field.paths[0]))
        yield ValueProblem(
            path=(key,),
            text=f"a key that resembles {expected} would be ignored: give the field an alias",
            quoting_text=(
                f"the key {key} would be ignored, since the field is spelled {expected}. Send "
                f'{expected}, or give {field.name} an alias: Field(alias="{key}") for one field, '
                "or ConfigDict(alias_generator=to_camel) for a whole model"
            ),
        )


def _has_used(result: Any, field: Field, item: Any) -> bool:
    """Whether the field got this item, or at least something other than its default."""
    if result is UNKNOWN or field.default is NO_DEFAULT:
        return True
    value = field_of(result, field.name)
    is_default = value is UNKNOWN or (
        not value if field.default is None else value == field.default
    )
    return bool(value == item or not is_default)


def _without_style(name: object) -> str:
    return str(name).translate(_NO_SEPARATORS).casefold()
