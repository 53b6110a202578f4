"""How a worker holds jobs. Times are in seconds unless their names say otherwise."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from durable_pools.wire.fairness import Path


@dataclass(frozen=True, slots=True, kw_only=True)
class LeaseOptions:
    instance: str
    lease: float
    max_stalls: int | None  # None means the transport's own default
    max_bytes: int  # of a job's data. Larger data is cut short.
    poll_interval: float = 0.2
    idle_backoff_max: float = 4  # the longest pause between polls, as a multiple of poll_interval
    peer_stall_threshold: float = 0  # how long a Node worker's claim lasts; 0 means its default
    limit_scope: str = ""  # the Layout's. Only a Queue whose jobs may have limits needs it.
    fair_by: Mapping[str, Path] = field(default_factory=dict)  # by queue
    rights: Collection[str] = ()  # the Layout's `worker_rights`, for Queue.check_access
    other_channels: Collection[str] = ()  # to listen on besides the Layout's `control_channel`

    @property
    def lease_ms(self) -> int:
        return round(self.lease * 1000)

    @property
    def peer_stall_threshold_ms(self) -> int:
        return round(self.peer_stall_threshold * 1000)

    @property
    def renew_every(self) -> float:
        """At most 10 s, because a Node worker judges our claims by a threshold of its own."""
        return min(self.lease / 3, 10)

    @property
    def sweep_every(self) -> float:
        return min(self.lease / 2, 5)

    @property
    def max_sweep_delay_ms(self) -> int:
        """A sweep that reaches the store later than this does nothing.

        It may have waited for a frozen server. It would then find that every lease had run out,
        before any holder had the chance to renew.
        """
        return round(min(self.lease / 2, 1) * 1000)

    @property
    def timeout(self) -> float:
        """How long a call may stand still. A dead connection is replaced before the leases end."""
        return min(max(self.lease / 3, 2), 10)
