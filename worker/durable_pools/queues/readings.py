"""What an observer sees of a queue."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from durable_pools.wire.limits import Limit


class Query(NamedTuple):
    queue: str
    ahead_ms: int = 0  # how far ahead to count delayed jobs as upcoming
    peer_ms: int = 0  # the stall threshold of workers that are not ours; 0 is their default


class LimitQuery(NamedTuple):
    scope: str  # a Layout's `limit_scope`
    limit: Limit  # its rate says which window to read


@dataclass(frozen=True, slots=True)
class LimitReading:
    """The use of one limit by all who share it."""

    running: int = 0  # permits that are held
    used: int = 0  # of the rate: starts and charges in the window, and any debt beyond it
    cost: float = 1  # what a start has lately taken from the rate, with its charges
    paused_ms: int = 0  # how much longer a RetryAfter has paused it for
    # The queues whose jobs it has held back in about the last two seconds, from a free slot.
    holding_back: frozenset[str] = frozenset()
    error: str | None = None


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
