"""What an observer sees of a queue or a limit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from durable_pools.wire.limits import Limit


class Query(NamedTuple):
    queue: str
    ahead_ms: int = 0  # how far ahead to count delayed jobs as upcoming
    peer_ms: int = 0  # how long a Node worker's claim lasts; 0 means its default


class LimitQuery(NamedTuple):
    scope: str  # a Layout's `limit_scope`
    limit: Limit  # its rate says which window to read


@dataclass(frozen=True, slots=True, kw_only=True)
class LimitReading:
    """The use of one limit, across all the workers that share it."""

    running: int = 0  # permits that are held
    used: int = 0  # of the rate: starts and charges in the window, and any debt beyond it
    cost: float = 1  # what a start has recently taken from the rate, with its charges
    paused_ms: int = 0  # how much longer a RetryAfter has paused it for
    # The queues that had a job and a free slot, but were refused a permit, in about the last 2 s.
    holding_back: frozenset[str] = frozenset()
    error: str | None = None


class Holder(NamedTuple):
    """One worker process, from its start to its end. Both fields are empty for Node's workers."""

    instance: str = ""
    started_ms: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueReading:
    added: int | None = None  # all the jobs ever added, or None if the transport does not count
    waiting: int = 0  # prioritised jobs and due delayed ones included
    active: int = 0
    delayed: int = 0  # not yet due
    upcoming: int = 0  # the delayed jobs that are due within the query's `ahead_ms`
    oldest_ms: int = 0  # when the oldest waiting job was queued
    paused: bool = False
    orphaned: int = 0  # active, with a lease that has run out
    holders: Mapping[Holder, int] = field(default_factory=dict)
    error: str | None = None

    @property
    def depth(self) -> int:
        return self.waiting + self.active + self.delayed
