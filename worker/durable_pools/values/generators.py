"""Generators in a value, which can be read only once and may have no end."""

import copy
import dataclasses
import io
from collections import deque
from itertools import tee
from typing import Any

import msgspec

from durable_pools.wire.payloads import PayloadBounds

_encode_roughly = msgspec.json.Encoder(enc_hook=repr).encode
_SCALARS = frozenset((str, int, float, bool, type(None)))


class SizeCheck:
    """Adds up a generator's items, and raises PayloadError once they are past the bound on size."""

    def __init__(self, bounds: PayloadBounds) -> None:
        self._bounds = bounds
        self._bytes = 0

    def passed(self, item: Any) -> Any:
        try:
            self._bytes += len(_encode_roughly(item)) + len(",")
        except (TypeError, ValueError):  # the conversion reports the cause, with its path
            self._bytes += len(repr(item))
        if self._bytes > self._bounds.max_bytes:
            raise self._bounds.too_large(self._bytes, is_partial=True)
        return item


def two_readings(
    value: Any, bounds: PayloadBounds, within: tuple[int, ...] = ()
) -> tuple[Any, Any]:
    """Two versions of the value, in which each generator gives the same items.

    Only what holds a generator is copied, and no generator is read here. `within` has the ids of
    the containers around the value, since a field that is never serialized may lead back to one.
    """
    if type(value) in _SCALARS or id(value) in within:
        return value, value
    if type(value) is list and _SCALARS.issuperset(map(type, value)):
        return value, value
    if hasattr(type(value), "__next__") and not isinstance(value, io.IOBase):
        check = SizeCheck(bounds)
        first, second = tee(two_readings(check.passed(item), bounds) for item in value)
        return (pair[0] for pair in first), (pair[1] for pair in second)
    within = (*within, id(value))
    changed = {
        key: pair
        for key, item in _parts(value)
        if type(item) not in _SCALARS
        and (pair := two_readings(item, bounds, within))[0] is not item
    }
    if not changed:
        return value, value
    firsts, seconds = ({key: pair[n] for key, pair in changed.items()} for n in (0, 1))
    return _with_parts(value, firsts), _with_parts(value, seconds)


def read_ahead(value: Any, bounds: PayloadBounds) -> Any:
    """The same value, once every generator in it has shown that it can be read to its end."""
    first, second = two_readings(value, bounds)
    unread = [first]
    while unread:
        part = unread.pop()
        unread += part if hasattr(type(part), "__next__") else (item for _, item in _parts(part))
    return second


def _parts(value: Any) -> Any:
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple | deque):
        return enumerate(value)
    if hasattr(type(value), "model_copy"):
        extra = value.__pydantic_extra__
        return (vars(value) | extra if extra else vars(value)).items()
    if dataclasses.is_dataclass(type(value)):
        return [(each.name, getattr(value, each.name, None)) for each in dataclasses.fields(value)]
    return ()


def _with_parts(value: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(value, tuple):
        items = [parts.get(index, item) for index, item in enumerate(value)]
        return getattr(type(value), "_make", tuple)(items)
    if hasattr(type(value), "model_copy"):
        return value.model_copy(update=parts)
    changed = copy.copy(value)
    for key, part in parts.items():
        if isinstance(changed, dict | list | deque):
            changed[key] = part
        else:
            object.__setattr__(changed, key, part)  # a dataclass, which may be frozen
    return changed
