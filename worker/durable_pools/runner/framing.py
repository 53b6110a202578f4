"""How messages cross the socket between the supervisor and a runner.

User code shares the runner's process, and can write to any of its files. So a frame's length and
its body are both checked. Otherwise stray bytes would be read as a length, and waited on for ever.
"""

import struct
from collections.abc import Callable
from typing import Generic, TypeVar
from zlib import crc32

from durable_pools.runner.messages import Command, Report, encode

Message = TypeVar("Message")

_MASK = 0xD07AB1E5
_HEADER = struct.Struct("!III")  # the body's length, that length masked, the body's checksum


class DamagedStream(Exception):
    """The bytes are not what the other end sent, and nothing after them can be trusted."""


def frame(message: Command | Report) -> bytes:
    body = encode(message)
    return _HEADER.pack(len(body), len(body) ^ _MASK, crc32(body)) + body


class FrameReader(Generic[Message]):
    def __init__(self, decode: Callable[[bytearray], Message]) -> None:
        self._decode = decode
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Message]:
        """The messages that this data completes. Raises DamagedStream."""
        buffer, messages, start, header = self._buffer, [], 0, _HEADER.size
        buffer += data
        size = len(buffer)
        while size >= start + header:
            length, masked, checksum = _HEADER.unpack_from(buffer, start)
            if length ^ _MASK != masked:
                raise DamagedStream
            if size < (end := start + header + length):
                break
            if crc32(body := buffer[start + header : end]) != checksum:
                raise DamagedStream
            messages.append(self._decode(body))
            start = end
        del buffer[:start]
        return messages
