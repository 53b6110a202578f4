"""Estimates how much memory each namespace uses in one Redis database.

A *pass* is one SCAN of the database, which measures each key that it meets. So it finds queues that
no pool has named, and whatever else a namespace stores. SCAN goes in the order of a hash of the
names, so a pass that has only begun is a random sample, and is scaled up to the whole database.

A sample says nothing of keys that are large and few, such as the one hash that has all the jobs of
an AdonisJS queue. So large keys are never scaled. They are remembered by name, and measured again
as each pass begins.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from durable_operator.stores.redis.owners import KeyOwners

_SAMPLE_KEYS = 2000  # after which an unfinished pass is used
# This many times the largest key of a namespace's sample is not scaled up. Otherwise one key that
# happened to be in the sample could have its namespace held.
_OUTLIERS = 3
_MAX_STEMS = 5000  # that are kept of each kind


@dataclass(kw_only=True)
class _Pass:
    cursor: bytes = b"0"
    keys: int = 0
    is_finished: bool = False
    # Of the keys that are not large, by namespace. None is for the keys of no namespace.
    total: Counter[str | None] = field(default_factory=Counter)
    largest: Counter[str | None] = field(default_factory=Counter)
    queues: set[bytes] = field(default_factory=set)  # in which a job may be waiting
    heartbeats: set[bytes] = field(default_factory=set)  # the start of each group's


class Census:
    """It does no I/O: it says what to ask measure.lua, and takes the replies."""

    def __init__(self, database: int) -> None:
        self.database = database
        self.began_at = -math.inf
        self.to_measure_again: list[bytes] = []
        self._pass = _Pass()
        self._last_finished = _Pass()
        self._size = 0
        self._small: Counter[str | None] = Counter()
        self._large: dict[bytes, int] = {}
        self._total: Counter[str | None] | None = None

    @property
    def cursor(self) -> bytes:
        return self._pass.cursor

    @property
    def is_finished(self) -> bool:
        return self._pass.is_finished

    @property
    def is_fresh(self) -> bool:
        """Whether the estimate is all from the present pass."""
        return (self.is_finished or self._pass.keys >= _SAMPLE_KEYS) and not self.to_measure_again

    @property
    def queues(self) -> set[bytes]:
        return self._pass.queues | self._last_finished.queues

    def has_heartbeat(self, stem: bytes) -> bool:
        return stem in self._pass.heartbeats or stem in self._last_finished.heartbeats

    def begin(self, now: float) -> None:
        self.began_at = now
        self.to_measure_again = list(self._large)
        self._pass = _Pass()

    def estimate(self, owners: KeyOwners) -> Counter[str | None]:
        if self._total is None:
            self._total = self._small.copy()
            for key, size in self._large.items():
                self._total[owners.of(key)] += size
        return self._total

    def add_sizes(self, sizes: list[int], large_bytes: int) -> None:
        """`sizes` are those of the first keys in `to_measure_again`."""
        for key, size in zip(self.to_measure_again, sizes, strict=False):
            self._large[key] = size
            if size < large_bytes:
                del self._large[key]
        del self.to_measure_again[: len(sizes)]
        self._total = None

    def add_page(self, page: list[Any], owners: KeyOwners) -> None:
        """measure.lua describes a page."""
        own = self._pass
        own.cursor, self._size, keys, stems, large = page
        own.keys += keys
        own.is_finished = own.cursor == b"0"
        self._large.update(zip(large[::2], large[1::2], strict=True))
        for at in range(0, len(stems), 4):
            stem, total, largest, may_have_jobs = stems[at : at + 4]
            owner = owners.of(stem)
            own.total[owner] += total
            own.largest[owner] = max(own.largest[owner], largest)
            if owner and b"-worker-heartbeat:" in stem and len(own.heartbeats) < _MAX_STEMS:
                own.heartbeats.add(stem)
            elif owner and may_have_jobs and len(own.queues) < _MAX_STEMS:
                own.queues.add(stem)
        if own.is_finished:
            self._last_finished = own
        if self.is_fresh:
            unseen = 0 if own.is_finished else max(self._size / own.keys - 1, 0)
            self._small = Counter(
                {
                    owner: total + round(unseen * max(total - _OUTLIERS * own.largest[owner], 0))
                    for owner, total in own.total.items()
                }
            )
        self._total = None
