"""This worker's part in a guarded rollout, as the candidate release or as the stable one.

A candidate takes only the steps that the operator allows it. With `retryOnStable` it hands back
each step that fails, and declines any job that has been claimed before, so the second attempt is
always the stable release's. A stable worker counts how those second attempts end.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from durable_pools.queues.jobs import Job
from durable_pools.supervisor.records import Entry, ServedName
from durable_pools.wire.share import Share

# After handing a job back, a candidate claims nothing from that queue for this long, so that a
# stable worker gets the job.
_LEAVE_TO_STABLE_SECONDS = 0.25


@dataclass(slots=True)
class Rollout:
    is_candidate: bool = False
    worker_id: str = ""
    was_claimed_before: Callable[[Job], bool] = lambda _: False
    is_active: bool = field(init=False)  # False outside a rollout, to skip all other checks
    _share: Share = field(default_factory=Share)
    _left_until: dict[ServedName, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.is_active = self.is_candidate

    def obey(self, share: Share | None) -> None:
        self.is_active = self.is_candidate or share is not None
        # A candidate may still be draining when its rollout ends, and its failures still go back.
        before = self._share
        ended = Share(unshared=before.unshared, retry_on_stable=before.retry_on_stable)
        self._share = share or ended

    def room(self, name: ServedName, now: float, store_seconds: float) -> float:
        """How many more jobs of this name the worker may claim."""
        if not self.is_candidate:
            is_paused = store_seconds % 1 < self._share.stable_pause and not name.is_workflow
            return 0 if is_paused else math.inf
        if now < self._left_until.get(name, 0):
            return 0
        allowed = self._share.allowances.get(self.worker_id, {}).get(name.name, 0)
        return allowed - sum(name.waits.counts)

    def declines(self, entry: Entry, now: float) -> bool:
        """Whether a job that was just claimed must go back at once, unstarted."""
        job, name = entry.job, entry.name
        if not entry.isolation and self.was_claimed_before(job) and self.retries(job, name):
            self.leave(name, now)
            return True
        return False

    def leaves_suspects(self, name: ServedName) -> bool:
        """To the stable release. If one kills that too, it was not the candidate's fault."""
        return self.is_candidate and name.name not in self._share.unshared

    def retries(self, job: Job, name: ServedName) -> bool:
        """Whether the job would go to the stable release if its step failed here."""
        share = self._share
        is_shared = name.name not in share.unshared
        return self.is_candidate and share.retry_on_stable and is_shared and not job.doomed

    def leave(self, name: ServedName, now: float) -> None:
        self._left_until[name] = now + _LEAVE_TO_STABLE_SECONDS

    def is_repeat(self, entry: Entry) -> bool:
        """Whether a stable worker's job may be one that has failed on the candidate."""
        return not self.is_candidate and self.was_claimed_before(entry.job)

    def hangs_at(self, entry: Entry) -> float:
        """When a candidate that is being rolled back hands this step to the stable release."""
        if not self.retries(entry.job, entry.name):
            return math.inf
        return entry.started_at + self._share.hanging_after.get(entry.name.name, math.inf)
