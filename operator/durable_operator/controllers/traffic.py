"""Each pool's recent arrivals and run times, kept by the leader for `kubectl durable trace`."""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from durable_operator.model.objects import Key
from durable_operator.scaling.signals import QueueSignals

_MAX_READINGS = 10_000  # for each pool. One is kept for each name and plan that had traffic.
_READING = struct.Struct("<dHffff")


class Reading(NamedTuple):
    """One row of a pool's traffic. It is sent to the plugin as a JSON array."""

    at: float
    name: str
    arrived: float
    finished: float
    run_time: float  # of those that finished
    seconds: float = 1  # before `at`, in which they arrived


class Traffic:
    def __init__(self) -> None:
        # The numbers of its step names, and its packed readings, for each pool.
        self._pools: dict[Key, tuple[dict[str, int], bytearray]] = {}

    def record(self, pool: Key, queues: Iterable[QueueSignals], seconds: float, now: float) -> None:
        for queue in queues:
            if queue.arrived or queue.finished:
                names, log = self._pools.setdefault(pool, ({}, bytearray()))
                number = names.setdefault(queue.name, len(names))
                counts = queue.arrived, queue.finished, queue.run_time
                log += _READING.pack(now, number, *counts, seconds)
                del log[: -_MAX_READINGS * _READING.size]
                if len(names) == _MAX_READINGS:  # so that endless edits cannot fill the memory
                    self.forget(pool)

    def of(self, pool: Key) -> Iterator[Reading]:
        numbers, log = self._pools.get(pool, ({}, bytearray()))
        names = list(numbers)
        for at, number, *counts in _READING.iter_unpack(bytes(log)):
            yield Reading(at, names[number], *counts)

    def forget(self, pool: Key) -> None:
        self._pools.pop(pool, None)
