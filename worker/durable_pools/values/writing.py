"""Writes a value from user code as JSON that JavaScript reads back as the same information.

A value is converted in one pass, so a generator in it is read once. An exception that user code
raises meanwhile is passed on as it is.
"""

import dataclasses
import math
import re
from collections import deque
from collections.abc import (
    Callable,
    ItemsView,
    Iterable,
    Iterator,
    KeysView,
    Mapping,
    ValuesView,
)
from datetime import date, datetime, time, timedelta
from enum import Enum
from typing import Any

import msgspec

from durable_pools.values.arrays import Labelled, no_json_for, unpacker
from durable_pools.values.generators import SizeCheck, two_readings
from durable_pools.values.problems import Unwritable
from durable_pools.values.times import duration_text, moment_text, nanoseconds_in
from durable_pools.wire.payloads import MAX_SAFE_INTEGER, PayloadBounds

_encode = msgspec.json.Encoder().encode
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")
_LISTS = (list, tuple, set, frozenset, deque, KeysView, ValuesView, ItemsView)


def encode(value: Any, bounds: PayloadBounds) -> bytes:
    """Raises PayloadError, which is an Unwritable if one part of the value is the cause."""
    try:
        plain = value if _is_plain((value,)) else Converter(bounds).plain(value)
        try:
            data = _encode(plain)
        except UnicodeEncodeError:  # `_is_plain` does not read text. This names its path.
            data = _encode(Converter(bounds).plain(plain))
    except RecursionError:
        raise bounds.too_deep() from None
    bounds.check(data)
    return data


def _is_plain(values: Iterable[Any]) -> bool:
    """Whether these need no conversion. Most outputs end here, so it only reads, and is terse."""
    for value in values:
        kind = type(value)
        if kind is str:
            continue
        if kind is int:
            if not -MAX_SAFE_INTEGER <= value <= MAX_SAFE_INTEGER:
                return False
        elif kind is dict:
            for key in value:
                if type(key) is not str:
                    return False
            if not _is_plain(value.values()):
                return False
        elif kind is float:
            if value - value:  # which is NaN for a NaN or an infinity, and otherwise 0
                return False
        elif kind is list:
            if not _is_plain(value):
                return False
        elif value is not None and kind is not bool:
            return False
    return True


class Converter:
    """Each method returns a new value, since a generator may yield one list again and again."""

    def __init__(self, bounds: PayloadBounds) -> None:
        self._bounds = bounds

    def plain(self, value: Any) -> Any:
        """The value in JSON's own types. Raises Unwritable."""
        kind = type(value)
        if value is None or kind is bool:
            return value
        if kind in _SCALARS:
            return _SCALARS[kind](value)
        if kind is dict:
            return self._object(value.items())
        if kind is list:
            return _each(self.plain, value)
        return self._plain_from_other(value)

    def serialized(self, serializer: Any, value: Any) -> Any:
        """Like `plain`, but as this serializer of pydantic's would have it."""
        from durable_pools.values.models import serialize  # slow to import

        written = serialize(serializer, *two_readings(value, self._bounds), self.plain)
        return written if _is_plain((written,)) else self.plain(written)

    def _plain_from_other(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, Unwritable):  # which unpacking.py has put in a value's place
            raise Unwritable(value.problem.text)
        if isinstance(value, Enum):
            return self.plain(value.value)
        if unpack := unpacker(value):
            return self.plain(unpack(value))
        if hasattr(kind, "__pydantic_fields__"):
            return self.serialized(kind.__pydantic_serializer__, value)
        if isinstance(value, Labelled):
            return self._object(value.pairs)
        if isinstance(value, Mapping):
            return self._object(value.items())
        if isinstance(value, _LISTS):
            return _each(self.plain, value)
        if isinstance(value, Iterator | range):
            return self._read(self.plain, value)
        if dataclasses.is_dataclass(kind):
            names = (each.name for each in dataclasses.fields(value))
            return self._object((name, getattr(value, name)) for name in names)
        return _other_scalar(value)

    def _object(self, pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        converted = {}
        for key, item in pairs:
            try:
                if (text := self.key(key)) in converted:
                    raise Unwritable("two keys have this text, so one's value would be lost")
                converted[text] = self.plain(item)
            except Unwritable as error:
                raise error.under(key) from error.__cause__
        return converted

    def key(self, key: Any) -> str:
        """The text of an object's key."""
        if type(key) is str:
            return _text(key)
        if isinstance(key, int) and not isinstance(key, bool):  # as text, any size is exact
            return int.__repr__(key)
        if isinstance(key, Enum):
            return self.key(key.value)
        if unpack := unpacker(key):
            return self.key(unpack(key))
        if isinstance(plain := self.plain(key), list | dict):
            raise Unwritable(
                f"a {type(key).__name__} cannot be a key: make it text, or return a list of rows"
            )
        return plain if isinstance(plain, str) else _encode(plain).decode()

    def _read(self, convert: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        check = SizeCheck(self._bounds)
        return _each(lambda item: check.passed(convert(item)), items)


def _each(convert: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    converted: list[Any] = []
    try:
        for item in items:
            converted.append(convert(item))
    except Unwritable as error:
        raise error.under(len(converted)) from error.__cause__
    return converted


def _text(value: str) -> str:
    if not value.isascii() and _HALF_A_CHARACTER.search(value):
        raise Unwritable(
            "the text has half of a surrogate pair, such as a cut emoji, which the engine's stores "
            'refuse: remove it with text.encode(errors="ignore").decode()'
        )
    return value


def _integer(value: int) -> int:
    if abs(value) > MAX_SAFE_INTEGER:
        raise Unwritable("JavaScript would round this integer, which is beyond 2^53: use str()")
    return value


def _number(value: float) -> float:
    if not math.isfinite(value):
        name = "NaN" if math.isnan(value) else "infinity"
        raise Unwritable(f"{name} has no JSON: put None or text in its place")
    return value


_SCALARS: dict[type, Callable[[Any], Any]] = {str: _text, int: _integer, float: _number}


def _other_scalar(value: Any) -> Any:
    match value:
        case str():
            return _text(str.__str__(value))
        case int():
            return _integer(int.__int__(value))
        case float():
            return _number(float.__float__(value))
        case datetime() | time():
            return moment_text(value)
        case date():
            return date.isoformat(value)
        case timedelta():
            return duration_text(nanoseconds_in(value))
        case bytes() | bytearray():
            try:
                return value.decode()
            except UnicodeDecodeError:
                raise Unwritable("the bytes are not UTF-8 text: encode them as base64") from None
        case type():
            raise no_json_for(value)
    from durable_pools.values.models import scalar  # slow to import

    written = scalar(value)
    return _SCALARS[type(written)](written) if type(written) in _SCALARS else written
