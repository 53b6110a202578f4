"""Strict JSON that a JavaScript engine can read, within limits of size and nesting."""

import json
import math
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import msgspec

MAX_SAFE_INTEGER = 2**53 - 1


class PayloadError(ValueError):
    """A value cannot travel as a message. The text completes "the input ..."."""


@dataclass(frozen=True, slots=True)
class Limits:
    max_bytes: int = 32 * 2**20
    max_depth: int = 128

    def check(self, data: bytes) -> None:
        if len(data) > self.max_bytes:
            raise self.too_large(len(data))
        could_be_deep = (
            len(data) > 2 * self.max_depth and data.count(b"[") + data.count(b"{") > self.max_depth
        )
        if could_be_deep and _depth(data) > self.max_depth:
            raise self.too_deep()

    def too_large(self, size: int) -> PayloadError:
        return PayloadError(
            f"is {size} bytes, over the limit of {self.max_bytes}: pass a reference to the data, "
            "or raise --max-payload-bytes"
        )

    def too_deep(self) -> PayloadError:
        return PayloadError(
            f"is nested deeper than the limit of {self.max_depth}: flatten it, or raise "
            "--max-payload-depth"
        )


_STRUCTURE = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # +1 and -1, as signed bytes
_CONTENT = bytes(set(range(256)) - set(b'[]{}"'))


def _depth(data: bytes) -> int:
    """The deepest nesting, found without parsing, since parsing is what deep input breaks."""
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = unescaped.translate(_STRUCTURE, _CONTENT).replace(b'""', b"")
    outside_strings = b"".join(structure.split(b'"')[::2])
    return max(accumulate(memoryview(outside_strings).cast("b")), default=0)


def as_list(value: Any) -> Any:
    """For NumPy's arrays and numbers, and the many libraries that copy their `tolist`."""
    if not hasattr(type(value), "tolist"):
        raise TypeError(f"there is no JSON for a {type(value).__name__}")
    return value.tolist()


def _simplify(value: object) -> Any:
    from pydantic_core import to_jsonable_python  # slow to import, and plain values never need it

    if hasattr(type(value), "tolist"):
        return as_list(value)
    refuse_non_finite(value)
    return to_jsonable_python(value, fallback=as_list)


def refuse_non_finite(value: Any) -> None:
    """Raise ValueError for a NaN or an infinity, which pydantic may quietly turn into null."""
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"Out of range float values are not JSON compliant: {value}")
    elif isinstance(value, dict | list | tuple | set | frozenset):
        for item in value.values() if isinstance(value, dict) else value:
            refuse_non_finite(item)
    elif hasattr(type(value), "__pydantic_serializer__"):
        refuse_non_finite(value.__pydantic_serializer__.to_python(value))
    elif hasattr(type(value), "tolist"):
        refuse_non_finite(value.tolist())


# The standard encoder's core, made once. `json.dumps` makes one for each call, which costs as much
# as writing a small result. msgspec's encoder will not do, since it turns a NaN into null.
_encode = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    markers=None,
    default=_simplify,
    encoder=json.encoder.encode_basestring,
    indent=None,
    key_separator=":",
    item_separator=",",
    sort_keys=False,
    skipkeys=False,
    allow_nan=False,
)


def dumps(value: object) -> bytes:
    """JSON for a value that is known to be plain."""
    text = "".join(_encode(value, 0))
    try:
        return text.encode()
    except UnicodeEncodeError:  # half a surrogate pair, which Redis's JSON parser refuses
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def encode(value: object, limits: Limits) -> bytes:
    """JSON for a value from user code."""
    try:
        try:
            data = dumps(value)
        except TypeError:  # such as a key that is a date, which only pydantic can write
            data = dumps(_simplify(value))
    except RecursionError:
        raise limits.too_deep() from None
    except Exception as error:  # converting a value can run user code
        raise PayloadError(f"cannot be written as JSON: {error}") from error
    limits.check(data)
    return data


def decode(data: bytes, limits: Limits) -> Any:
    limits.check(data)
    try:
        try:
            return msgspec.json.decode(data)
        except ValueError:  # such as half a surrogate pair, which JavaScript does write
            return json.loads(data.decode())
    except ValueError as error:
        raise PayloadError(f"is not JSON: {error}") from error


_SHAPES = bytes.maketrans(b"0123456789[,-", b"0000000000:::")
_LONG_INTEGER = b":" + 16 * b"0"


def unsafe_integer(data: bytes) -> int | None:
    """An integer in this JSON that JavaScript would round, if there is one."""
    if data.translate(_SHAPES).find(_LONG_INTEGER) < 0:
        return None
    integers: list[str] = []
    json.loads(data, parse_int=integers.append)  # the match may have been inside a string
    return next((n for n in map(int, integers) if abs(n) > MAX_SAFE_INTEGER), None)
