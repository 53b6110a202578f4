"""Finds which namespace a key belongs to."""

import re
from collections.abc import Iterable

from durable_pools.queues.redis.layout import REDIS_LAYOUTS, RedisLayout
from durable_pools.wire.names import Address

_END_OF_A_PREFIX = re.compile(rb"[-:@]")
_MAX_REMEMBERED = 50_000


class KeyOwners:
    def __init__(self, addresses: Iterable[Address]) -> None:
        self.layouts: dict[str, RedisLayout] = {
            each.namespace: REDIS_LAYOUTS[each.transport](each) for each in addresses
        }
        self._by_prefix = {
            pattern.partition("*")[0].encode(): namespace
            for namespace, layout in self.layouts.items()
            for pattern in layout.key_patterns()
        }
        self._answers: dict[bytes, str | None] = {}

    def of(self, key: bytes) -> str | None:
        """The start of a key is enough. None if it is no namespace's."""
        if key not in self._answers:
            if len(self._answers) >= _MAX_REMEMBERED:
                self._answers.clear()
            starts = (key[: each.end()] for each in _END_OF_A_PREFIX.finditer(key))
            self._answers[key] = next(filter(None, map(self._by_prefix.get, starts)), None)
        return self._answers[key]
