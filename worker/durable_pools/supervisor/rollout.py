"""This worker's part in a guarded rollout, as the candidate release or as the stable one.

A candidate takes only the steps that the operator allows it. With `retryOnStable` it hands back
each step that fails, and declines any job that has been claimed before, so the second attempt is
always the stable release's. A stable worker counts how those second attempts end.

A worker on probation has no stable release beside it. So that a bad release cannot fail a whole
backlog before it is rolled back, the worker slows down while one of its steps keeps failing.

Every worker reports the inputs that have a field which the new release has dropped. A worker of the
new release also declines them, since its step would run as if the field had not been sent.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from durable_pools.queues.jobs import Job
from durable_pools.supervisor.records import Entry, ServedName
from durable_pools.wire import input_fields
from durable_pools.wire.directives import Directives
from durable_pools.wire.messages import Json, read_task
from durable_pools.wire.payloads import PayloadError
from durable_pools.wire.share import PROBATION_FAILURES, Share

# After handing a job back, a worker claims nothing from that queue for this long, so that a stable
# worker gets the job.
_LEAVE_TO_STABLE_SECONDS = 0.25
_SLOWED_SECONDS = 2  # between the claims of a step on probation that keeps failing


@dataclass(slots=True)
class Rollout:
    is_candidate: bool = False
    worker_id: str = ""
    was_claimed_before: Callable[[Job], bool] = lambda _: False
    is_active: bool = field(init=False)  # False outside a rollout, to skip all other checks
    _share: Share = field(default_factory=Share)
    _on_probation: frozenset[str] = frozenset()
    _dropped_fields: Mapping[str, Sequence[str]] = field(default_factory=dict)
    _left_until: dict[ServedName, float] = field(default_factory=dict)
    _claimed_at: dict[ServedName, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.is_active = self.is_candidate

    def obey(self, directives: Directives) -> None:
        share = directives.share
        self._on_probation = directives.on_probation
        self._dropped_fields = directives.dropped_fields
        is_watched = bool(self._on_probation or self._dropped_fields)
        self.is_active = self.is_candidate or share is not None or is_watched
        # A candidate may still be draining when its rollout ends, and its failures still go back.
        before = self._share
        ended = Share(unshared=before.unshared, retry_on_stable=before.retry_on_stable)
        self._share = share or ended

    def room(self, name: ServedName, now: float, store_seconds: float) -> float:
        """How many more jobs of this name the worker may claim."""
        if now < self._left_until.get(name, 0):
            return 0
        if self.is_candidate:
            allowed = self._share.allowances.get(self.worker_id, {}).get(name.name, 0)
            return allowed - sum(name.waits.counts)
        if name.failures_in_a_row >= PROBATION_FAILURES and name.name in self._on_probation:
            return int(now >= self._claimed_at.get(name, -math.inf) + _SLOWED_SECONDS)
        is_paused = store_seconds % 1 < self._share.stable_pause and not name.is_workflow
        return 0 if is_paused else math.inf

    def declines(self, entry: Entry, now: float) -> bool:
        """Whether a job that was just claimed must go back at once, unstarted."""
        job, name = entry.job, entry.name
        self._claimed_at[name] = now
        is_for_stable = (
            not entry.isolation and self.was_claimed_before(job) and self.retries(job, name)
        )
        if self._would_drop_a_field(entry) or is_for_stable:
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

    def is_retry_on_probation(self, entry: Entry) -> bool:
        """Whether the engine has sent this step before. One bad input must count only once."""
        attempt = _task_of(entry).get("attempt") if entry.name.name in self._on_probation else None
        return type(attempt) is int and attempt > 1

    def hangs_at(self, entry: Entry) -> float:
        """When a candidate that is being rolled back hands this step to the stable release."""
        if not self.retries(entry.job, entry.name):
            return math.inf
        return entry.started_at + self._share.hanging_after.get(entry.name.name, math.inf)

    def _would_drop_a_field(self, entry: Entry) -> bool:
        """It also counts the dropped fields that the input has, whichever release this is."""
        name = entry.name
        if not (paths := self._dropped_fields.get(name.name)) or name.input_fields is None:
            return False
        value = _task_of(entry).get("input")
        sent = [path for path in paths if input_fields.is_in(path, value)]
        name.count_dropped_fields(sent)
        return bool(sent and input_fields.dropped(sent, name.input_fields))


def _task_of(entry: Entry) -> Json:
    """Empty for a job that cannot be read, which its runner will report."""
    try:
        return read_task(entry.job.data, entry.bounds)[1]
    except PayloadError:
        return {}
