"""What this worker has to tell its limits, and when it may next ask them for a permit."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from durable_pools.queues.jobs import Job, LimitUpdates, Permits


class HeldPermits:
    def __init__(self) -> None:
        self.ask_at: dict[str, float] = {}  # for the queues that a limit is holding back
        self.unsent: LimitUpdates | None = None
        self._starting: set[Job] = set()  # given to a runner, which has not said that they began
        self._charged: defaultdict[Job, set[str]] = defaultdict(set)

    def starting(self, job: Job) -> None:
        self._starting.add(job)

    def started(self, job: Job) -> None:
        if job in self._starting:
            self._starting.remove(job)
            self._updates().started.append(Permits(job.lease, job.permits))

    def charge(self, job: Job | None, limit: str, amount: int) -> None:
        if job and amount and limit in job.permits and limit not in self._charged[job]:
            self._charged[job].add(limit)
            amount -= 1  # which its start has cost
        if amount:
            charges = self._updates().charges
            charges[limit] = charges.get(limit, 0) + amount

    def pause(self, limits: Iterable[str], seconds: float) -> None:
        for limit in limits:
            pauses = self._updates().pauses
            pauses[limit] = max(pauses.get(limit, 0), seconds)

    def give_back(self, job: Job) -> None:
        self.started(job)  # it may have, if its runner ended before it could say
        self._updates().returned.append(Permits(job.lease, job.permits))
        self._charged.pop(job, None)
        job.permits = ()
        self.ask_at.clear()  # so that the call which returns the permit can take it again

    def take_unsent(self) -> LimitUpdates | None:
        updates, self.unsent = self.unsent, None
        return updates

    def unanswered(self, earlier: LimitUpdates) -> None:
        updates = self._updates()
        updates.started += earlier.started
        updates.returned += earlier.returned
        updates.charges = dict(Counter(updates.charges) + Counter(earlier.charges))
        for limit, seconds in earlier.pauses.items():
            self.pause([limit], seconds)

    def _updates(self) -> LimitUpdates:
        self.unsent = self.unsent or LimitUpdates()
        return self.unsent
