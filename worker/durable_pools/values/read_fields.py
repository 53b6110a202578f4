"""Lists the fields that a type reads of an input, in the form of `wire/input_fields.py`."""

from collections import deque
from dataclasses import dataclass
from functools import reduce

from durable_pools.values.schemas import Hooks, Option, Options
from durable_pools.wire.input_fields import MAX_FIELDS_CHARS, WHOLE_INPUT, size_of, under


@dataclass(frozen=True, kw_only=True)
class _Place:
    path: str
    options: Options
    around: frozenset[Option] = frozenset()  # the types that it is inside of


def fields_read_by(root: Options) -> list[str]:
    """Where a type is recursive or too large to list, the path stops short.

    That claims that all under the path is read, so it can hide a dropped field but not invent one.
    """
    paths = set()
    places = deque([_Place(path=WHOLE_INPUT, options=root)])
    room = MAX_FIELDS_CHARS - size_of([WHOLE_INPUT])
    while places:
        place = places.popleft()
        inner = [each for option in place.options for each in _inside(place, option)]
        size = size_of(each.path for each in inner)
        is_innermost = place.path != WHOLE_INPUT and not inner
        if is_innermost or size > room or any(_may_read_more(place, x) for x in place.options):
            paths.add(place.path)
        if size <= room:
            room -= size
            places += inner
    return sorted(paths)


def _inside(place: _Place, option: Option) -> list[_Place]:
    if option in place.around:
        return []
    found: list[tuple[str, Options]] = []
    for field in option.fields if option.has_fields else ():
        for path in field.paths:
            keys = (key if isinstance(key, str) else None for key in path)
            found.append((reduce(under, keys, place.path), field.options))
    if option.is_sequence:
        found += ((under(place.path, None), each) for each in option.items)
    if option.is_mapping:
        found.append((under(place.path, None), option.values))
    around = place.around | {option}
    return [_Place(path=path, options=options, around=around) for path, options in found]


def _may_read_more(place: _Place, option: Option) -> bool:
    """Whether the step, or a validator of the user's, may get keys that no field declares."""
    if option in place.around or Hooks.BEFORE in option.hooks:
        return True
    if option.has_fields:
        extras = option.schema.get("extra_behavior") or option.config.get("extra_fields_behavior")
        return bool(extras == "allow")
    is_opaque = option.kind in ("any", "dict", "list", "function-plain", "is-instance")
    return is_opaque and not (option.is_sequence or option.is_mapping)
