"""What this worker has yet to tell the store about limits, and when it may ask for a permit."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from durable_pools.queues.jobs import Job, LimitUpdates, Permits


class HeldPermits:
    def __init__(self) -> None:
        self.ask_at: dict[str, float] = {}  # for the queues that a limit is holding back
        self.refused_at: dict[str, float] = {}  # by queue: when a limit last held it back
        self._paused_until: dict[str, float] = {}  # by limit, as far as our own steps have asked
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
            amount -= 1  # the step's start has already been charged 1
        if amount:
            charges = self._updates().charges
            charges[limit] = charges.get(limit, 0) + amount

    def pause(self, limits: Iterable[str], seconds: float, now: float) -> None:
        for limit in limits:
            self._paused_until[limit] = max(self._paused_until.get(limit, 0), now + seconds)
            self._report_pause(limit, seconds)

    def paused_until(self, job: Job) -> float:
        """Its permits may have been given before the store had heard of a pause."""
        return max((self._paused_until.get(limit, 0) for limit in job.permits), default=0)

    def keep(self, jobs: Sequence[Job]) -> None:
        """These are all the jobs whose permits must last, though their leases have ended."""
        if jobs:
            self._updates().kept = [Permits(job.lease, job.permits) for job in jobs]

    def granted(self, jobs: Iterable[Job]) -> None:
        """These held jobs have new permits, which a report about their old ones must not end."""
        if self.unsent and self.unsent.returned:
            leases = {job.lease for job in jobs}
            self.unsent.returned = [x for x in self.unsent.returned if x.lease not in leases]

    def renewed(self, job: Job, limits: tuple[str, ...]) -> None:
        """If they have been given back meanwhile, the renewal may have undone that."""
        if not job.permits:
            self._updates().returned.append(Permits(job.lease, limits))

    def give_back(self, job: Job) -> None:
        self.started(job)  # it may have begun, if its runner died before reporting that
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
            self._report_pause(limit, seconds)

    def _report_pause(self, limit: str, seconds: float) -> None:
        pauses = self._updates().pauses
        pauses[limit] = max(pauses.get(limit, 0), seconds)

    def _updates(self) -> LimitUpdates:
        self.unsent = self.unsent or LimitUpdates()
        return self.unsent
