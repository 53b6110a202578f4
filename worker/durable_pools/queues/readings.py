"""What an observer sees of a queue."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Query(NamedTuple):
    queue: str
    ahead_ms: int = 0  # how far ahead to count delayed jobs as upcoming
    peer_ms: int = 0  # the stall threshold of workers that are not ours; 0 is their default


class Holder(NamedTuple):
    """One life of one worker. Both parts are empty for workers that are not ours."""

    instance: str = ""
    started_ms: int = 0

    @property
    def lease_prefix(self) -> str:
        return f"{self.instance}:{self.started_ms}:"


@dataclass(frozen=True, slots=True)
class QueueReading:
    added: int | None = None  # ever; None where the transport does not count
    waiting: int = 0  # prioritised jobs and due delayed ones included
    active: int = 0
    delayed: int = 0  # not yet due
    upcoming: int = 0
    oldest_ms: int = 0  # when the oldest waiting job was queued
    paused: bool = False
    orphaned: int = 0  # active, with a lease that has run out
    holders: Mapping[Holder, int] = field(default_factory=dict)
    error: str | None = None

    @property
    def depth(self) -> int:
        return self.waiting + self.active + self.delayed
