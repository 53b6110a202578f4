"""Strict JSON that a JavaScript engine can read, within limits of size and nesting."""

import json
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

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


def _simplify(value: object) -> Any:
    from pydantic_core import to_jsonable_python  # slow to import, and plain values never need it

    if hasattr(value, "__pydantic_serializer__"):
        refuse_non_finite(value.__pydantic_serializer__.to_python(value))
    return to_jsonable_python(value)


def refuse_non_finite(value: object) -> None:
    """Raise ValueError for a NaN or an infinity, which pydantic may quietly turn into null."""
    json.dumps(value, allow_nan=False, skipkeys=True, default=lambda _: None)


_encode = json.JSONEncoder(
    ensure_ascii=False,
    allow_nan=False,
    check_circular=False,
    separators=(",", ":"),
    default=_simplify,
).encode


def dumps(value: object) -> bytes:
    """JSON for a value that is known to be plain."""
    text = _encode(value)
    try:
        return text.encode()
    except UnicodeEncodeError:  # half a surrogate pair, which Redis's JSON parser refuses
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def encode(value: object, limits: Limits) -> bytes:
    """JSON for a value from user code."""
    try:
        data = dumps(value)
    except RecursionError:
        raise limits.too_deep() from None
    except Exception as error:  # converting a value can run user code
        raise PayloadError(f"cannot be written as JSON: {error}") from error
    limits.check(data)
    return data


_decode = json.JSONDecoder().raw_decode


def decode(data: bytes, limits: Limits) -> Any:
    limits.check(data)
    try:
        text = data.decode().strip()
        value, end = _decode(text)  # half the cost of json.loads, for a small task
    except ValueError as error:
        raise PayloadError(f"is not JSON: {error}") from error
    if end < len(text):
        raise PayloadError(f"is not JSON: it goes on after its end, at character {end}")
    return value


_SHAPES = bytes.maketrans(b"0123456789[,-", b"0000000000:::")
_LONG_INTEGER = b":" + 16 * b"0"


def unsafe_integer(data: bytes) -> int | None:
    """An integer in this JSON that JavaScript would round, if there is one."""
    if _LONG_INTEGER not in data.translate(_SHAPES):
        return None
    integers: list[str] = []
    json.loads(data, parse_int=integers.append)  # the match may have been inside a string
    return next((n for n in map(int, integers) if abs(n) > MAX_SAFE_INTEGER), None)
