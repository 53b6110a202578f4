"""Strict JSON that a JavaScript engine can read, within bounds of size and nesting."""

import json
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import msgspec

MAX_SAFE_INTEGER = 2**53 - 1

# More than adonis-queue's envelope adds to a message, even once its counters have been written.
_ENVELOPE_BYTES = 256
# More than a worker adds to an output or an error that it has accepted: 1 MiB of events, each up to
# 64 levels deep, and an error's message and stack.
_REPLY_EXTRA_BYTES = 2 * 2**20
_REPLY_EXTRA_DEPTH = 68


class PayloadError(ValueError):
    """A value cannot travel as a message. The text completes "the input ..."."""


@dataclass(frozen=True, slots=True)
class PayloadBounds:
    max_bytes: int = 32 * 2**20
    max_depth: int = 128

    @property
    def max_job_bytes(self) -> int:
        """The bounds apply to a message, and a job may have an envelope around it."""
        return self.max_bytes + _ENVELOPE_BYTES

    def with_envelope(self) -> "PayloadBounds":
        return PayloadBounds(self.max_job_bytes, self.max_depth + 1)

    def for_replies(self) -> "PayloadBounds":
        """Wide enough for anything that a worker with these bounds sends.

        An error's code and its details are each checked alone, so a failure may be twice the size.
        """
        return PayloadBounds(
            2 * self.max_bytes + _REPLY_EXTRA_BYTES, self.max_depth + _REPLY_EXTRA_DEPTH
        )

    def check(self, data: bytes) -> None:
        if len(data) > self.max_bytes:
            raise self.too_large(len(data))
        could_be_deep = (
            len(data) > 2 * self.max_depth and data.count(b"[") + data.count(b"{") > self.max_depth
        )
        if could_be_deep and _depth(data) > self.max_depth:
            raise self.too_deep()

    def too_large(self, size: int, is_partial: bool = False) -> PayloadError:
        return PayloadError(
            f"is {'at least ' if is_partial else ''}{size} bytes, over the limit of "
            f"{self.max_bytes}: pass a reference to the data, or raise --max-payload-bytes"
        )

    def too_deep(self) -> PayloadError:
        return PayloadError(
            f"is nested deeper than the limit of {self.max_depth}: flatten it, or raise "
            "--max-payload-depth"
        )


_STRUCTURE = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # +1 and -1, as signed bytes
_CONTENT = bytes(set(range(256)) - set(b'[]{}"'))


def _depth(data: bytes) -> int:
    """The deepest nesting. It is found without parsing, since deep input overflows a parser."""
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = unescaped.translate(_STRUCTURE, _CONTENT).replace(b'""', b"")
    outside_strings = b"".join(structure.split(b'"')[::2])
    return max(accumulate(memoryview(outside_strings).cast("b")), default=0)


# The standard encoder's core, made once. `json.dumps` makes one for each call, which costs as much
# as writing a small result. msgspec's encoder will not do, since it turns a NaN into null.
_encode = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    markers=None,
    default=json.JSONEncoder().default,
    encoder=json.encoder.encode_basestring,
    indent=None,
    key_separator=":",
    item_separator=",",
    sort_keys=False,
    skipkeys=False,
    allow_nan=False,
)


def dumps(value: object) -> bytes:
    """JSON for a message of our own. A value from user code goes through `values.writing`."""
    text = "".join(_encode(value, 0))
    try:
        return text.encode()
    except UnicodeEncodeError:  # half a surrogate pair, which Redis's JSON parser refuses
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


_encode_ids = msgspec.json.Encoder().encode


def dumps_ids(ids: dict[str, Any]) -> bytes:
    """The same as `dumps` and several times as fast, for values that are text or whole numbers."""
    try:
        return _encode_ids(ids)
    except UnicodeEncodeError:
        return dumps(ids)


def decode(data: bytes, bounds: PayloadBounds) -> Any:
    bounds.check(data)
    try:
        try:
            return msgspec.json.decode(data)
        except ValueError:  # such as half a surrogate pair, which JavaScript does write
            return json.loads(data.decode())
    except ValueError as error:
        raise PayloadError(f"is not JSON: {error}") from error
