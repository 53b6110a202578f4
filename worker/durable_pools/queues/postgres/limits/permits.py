"""Decides which jobs get permits, from the limits' use at one moment. Pure."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from durable_pools.queues.jobs import ClaimRequest, LimitUpdates
from durable_pools.queues.limit_state import LimitState, Waiter
from durable_pools.queues.postgres.limits.windows import advance, spend, window_for
from durable_pools.wire.limits import Limit

_POLL_MS = 200  # after which a worker asks again for a permit that others hold
LONGEST_WAIT_MS = 1000  # so that a queue keeps its place in line, and new values are noticed
# A worker that returns a permit takes it again in the same call, and so could keep it for ever.
# Once a queue has been refused for this long, one permit is kept for it.
_STARVED_MS = 2000


@dataclass(slots=True)
class Use:
    """Of one limit, by all who share it."""

    state: LimitState
    running: int
    starting: int  # of those, the permits whose steps are not known to have begun
    abandoned: int  # permits that have just run out while starting, and so may have been used


@dataclass
class Allocator:
    """It changes `uses` as it goes. A limit that is not among them lets nothing through."""

    uses: Mapping[str, Use]
    now: int
    held_back: dict[str, float] = field(default_factory=dict)  # seconds to wait, by queue

    def catch_up(self, updates: LimitUpdates) -> None:
        starts = Counter(name for each in updates.started for name in each.limits)
        for name, use in self.uses.items():
            state, now = use.state, self.now
            for window in state.windows:
                advance(window, now)
            state.line = [each for each in state.line if each.asks_at + 1000 >= now]
            spend(state, starts[name] + use.abandoned, updates.charges.get(name, 0), now)
            if pause := updates.pauses.get(name):
                state.paused_until = max(state.paused_until, now + math.ceil(pause * 1000))

    def share_out(
        self, claims: Sequence[ClaimRequest], wanted: Sequence[int], most: float
    ) -> list[int]:
        """How many of the jobs that each request wants may start. The requests take turns."""
        given = [0] * len(claims)
        asking = [number for number, count in enumerate(wanted) if count]
        while asking and sum(given) < most:
            number = asking.pop(0)
            if self._grant(claims[number]):
                given[number] += 1
                if given[number] < wanted[number]:
                    asking.append(number)
        return given

    def _grant(self, claim: ClaimRequest) -> bool:
        """A permit from each of the request's limits, or from none."""
        if any(limit.name not in self.uses for limit in claim.limits):
            self.held_back[claim.queue] = LONGEST_WAIT_MS / 1000
            return False
        uses = [self.uses[limit.name] for limit in claim.limits]
        places = [each for use in uses for each in use.state.line if each.queue == claim.queue]
        # One time for all of its limits, so that no two queues can each wait for the other.
        since = min((each.since for each in places), default=self.now)
        waits = [self._wait_for(limit, claim.queue, since) for limit in claim.limits]
        if any(waits):
            self._hold_back(claim.queue, since, uses, waits)
            return False
        for use in uses:
            use.running += 1
            use.starting += 1
        for place in places:
            place.since = self.now
        return True

    def _wait_for(self, limit: Limit, queue: str, since: int) -> int:
        """For how long the limit is likely to have no permit for the queue. 0 if it has one."""
        use, now, room = self.uses[limit.name], self.now, math.inf
        window = window_for(use.state, limit.rate, now) if limit.rate else None
        if use.state.paused_until > now:
            return use.state.paused_until - now
        if window:
            room = window.allowance - sum(window.amounts) - window.debt - use.starting
            if room <= 0:
                return window.ends[0] - now if window.ends else _POLL_MS
        if limit.concurrency:
            room = min(room, limit.concurrency - use.running)
        kept = sum(
            other.queue != queue
            and (other.since, other.queue) < (since, queue)
            and now - other.since >= _STARVED_MS
            for other in use.state.line
        )
        return _POLL_MS if room <= kept else 0

    def _hold_back(self, queue: str, since: int, uses: list[Use], waits: list[int]) -> None:
        longest = max(waits)
        pause = min(longest, LONGEST_WAIT_MS)
        for use, wait in zip(uses, waits, strict=True):
            use.state.line = [each for each in use.state.line if each.queue != queue]
            # No permit is kept for a queue that another of its limits will hold back for long.
            if wait == longest or longest < _STARVED_MS:
                use.state.line.append(Waiter(queue, since, self.now + pause, wait > 0))
        self.held_back[queue] = pause / 1000
