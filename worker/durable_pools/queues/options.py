"""How a worker holds jobs. Times are in seconds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from durable_pools.wire.fairness import Path


@dataclass(frozen=True, slots=True)
class LeaseOptions:
    instance: str
    lease: float
    max_stalls: int | None  # None is the transport's own default
    max_bytes: int
    poll_interval: float = 0.2
    idle_backoff_max: float = 4
    peer_stall_threshold: float = 0  # for workers that are not ours; 0 is their default
    limit_scope: str = ""  # the Layout's, for a Queue whose jobs may have limits
    fair_by: Mapping[str, Path] = field(default_factory=dict)  # by queue: see Queue.reorder

    @property
    def renew_every(self) -> float:
        """However long our lease, a Node worker may judge it by a threshold of its own."""
        return min(self.lease / 3, 10)

    @property
    def sweep_every(self) -> float:
        return min(self.lease / 2, 5)

    @property
    def timeout(self) -> float:
        """How long a call may take. A dead connection is replaced while the leases still hold."""
        return min(max(self.lease / 3, 2), 10)
