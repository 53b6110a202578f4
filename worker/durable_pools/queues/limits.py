"""The model of fleet-wide limits. It is pure, and its times are the store's, in milliseconds.

PostgreSQL and the store in memory run this code. Redis runs a translation of it,
`redis/limits/*.lua`, so that a permit is taken in the same script as the claim.
`tests/integration/test_models.py` holds that translation to this model.

The model
---------
A job starts only with a permit from each of its step's limits. A permit is first *starting*, then
running, and ends when it is returned or when the job's lease ends. The store keeps only counts: the
permits, and one LimitState for each limit. Each worker brings the limit's values when it asks.

- Concurrency is the number of permits that are held.
- A rate is a sliding window. A starting permit sets 1 aside, and that use enters the window when
  the worker reports that the step has begun. A charge that does not fit is a debt, which enters the
  window as room appears.
- A pause, from RetryAfter, refuses every permit until it ends.
- Each queue that is refused has a place in the limit's `line`. Once it has waited for STARVED_MS,
  one permit is kept for it. Otherwise a busy worker could return a permit and take it again in
  the same call, for ever.
- Jobs that wait to run again, as after RetryAfter, have a place of their own. They were claimed
  before any job that is still in their queue, so that queue gets no permit while they wait.

The guarantees
--------------
- No more permits are held than the asking worker's `concurrency` allows.
- No window of a rate's period has more starts than its allowance, however late the steps begin.
  Charges can overshoot, since they arrive after the start. Later starts then wait.
- A job gets a permit from all of its limits or from none, so limits cannot deadlock.
- An outage frees no permit: see `horizon_ms` in LimitUpdates.
- Doubt counts against the limit. A report that is sent twice is counted twice, and a permit that
  expires while starting is counted as a start. A state that cannot be read gives no permits.
"""

import math
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta, Struct

from durable_pools.queues.jobs import ClaimRequest, LimitUpdates, ResumeRequest
from durable_pools.queues.readings import LimitReading
from durable_pools.wire.limits import Limit, parse_rate

POLL_MS = 200  # how soon a worker asks again for a permit that others hold
# A refused worker asks again at least this often, to keep its place in line and to see new values.
MAX_WAIT_MS = 1000
LINE_GRACE_MS = 1000  # a queue that is this late in asking again loses its place
STARVED_MS = 2000
RESUMING = " resuming"  # after a queue's name, for the place of its jobs that wait to run again

# A provider counts a request when it arrives, and some requests take longer to arrive than others.
# So a use stays in the window for 1% longer than the period, and for at least this much longer.
MIN_MARGIN_MS = 40
ENTRIES_PER_PERIOD = 100  # uses that are close together share an entry, which bounds a state's size
UNUSED_WINDOW_MS = 60_000  # a window is dropped if nobody asks for this long plus two periods
COST_SAMPLE_STARTS = 500  # `starts` and `spent` are halved beyond this, so that old costs fade

STATE_TTL_MS = 90_000_000  # how long an unused state is stored, which exceeds the longest lease
MAX_EXTRA_TTL_MS = 2**40  # that a long pause or a large debt adds to that
MAX_STATE_BYTES = 2**17  # a larger state is not read, since a tenant can write anything there
UNREADABLE = "its state is not one that a worker wrote"

_Positive = Annotated[int, Meta(gt=0)]


class Window(Struct, kw_only=True):
    """The sliding window of a rate. A limit has one for each period that workers ask about."""

    period: _Positive
    allowance: _Positive  # as the last worker to ask had it
    asked_at: int = 0
    debt: int = 0
    ends: list[int] = []  # when each entry leaves the window, earliest first
    amounts: list[int] = []  # the uses in each entry
    # `spent / starts` tells the autoscaler what a start has recently cost, with its charges.
    starts: int = 0
    spent: int = 0

    @property
    def span_ms(self) -> int:
        """How long a use stays in the window."""
        return self.period + max(MIN_MARGIN_MS, self.period // 100)

    def advance(self, now_ms: int) -> None:
        """Drops the entries that have left the window, and lets any debt take their room."""
        if self.debt and self.ends:
            # Whole idle periods are paid at once, or a huge debt would take a huge loop.
            idle_periods = (now_ms - self.ends[-1]) // self.span_ms
            periods = max(min(idle_periods, self.debt // self.allowance), 0)
            self.debt -= periods * self.allowance
            self.ends = [end + periods * self.span_ms for end in self.ends]
        while self.ends and self.ends[0] <= now_ms:
            del self.amounts[0]
            self.pay_debt(self.ends.pop(0))

    def pay_debt(self, at_ms: int) -> None:
        """Moves as much of the debt into the window as fits."""
        paid = min(self.debt, self.allowance - sum(self.amounts))
        if paid <= 0:
            return
        self.debt -= paid
        grain_ms = self.period / ENTRIES_PER_PERIOD
        end = round(math.ceil((at_ms + self.span_ms) / grain_ms) * grain_ms)
        if self.ends and self.ends[-1] >= end:
            self.amounts[-1] += paid
        else:
            self.ends.append(end)
            self.amounts.append(paid)

    def used(self, allowance: int, now_ms: int) -> int:
        """The uses and the debt, for an observer. Nobody may have called `advance` for a while."""
        idle_periods = max(now_ms - max(self.ends, default=now_ms), 0) // self.period
        debt = max(self.debt - idle_periods * allowance, 0)
        entries = zip(self.ends, self.amounts, strict=False)
        return debt + max(sum(amount for end, amount in entries if end > now_ms), 0)


class Waiter(Struct, kw_only=True):
    """A queue's place in a limit's line."""

    queue: str  # perhaps with RESUMING
    since: int  # when it was first refused, or last given a permit
    asks_at: int  # when it was told to ask again
    is_held: bool  # by this limit, and not only by another of the queue's limits

    @property
    def of_queue(self) -> str:
        return self.queue.removesuffix(RESUMING)


class LimitState(Struct, kw_only=True):
    """What is stored of a limit besides its permits. The fields' names are stored too."""

    paused_until: int = 0
    windows: list[Window] = []
    line: list[Waiter] = []

    def advance(self, now_ms: int) -> None:
        for window in self.windows:
            window.advance(now_ms)
        self.line = [each for each in self.line if each.asks_at + LINE_GRACE_MS >= now_ms]

    def window_for(self, rate: str, now_ms: int) -> Window:
        """Makes the window if it is new, and drops those of rates that are no longer in use."""
        allowance, seconds = parse_rate(rate)
        period = seconds * 1000
        self.windows = [
            each
            for each in self.windows
            if each.period == period or now_ms - each.asked_at <= 2 * each.period + UNUSED_WINDOW_MS
        ]
        window = next((each for each in self.windows if each.period == period), None)
        if window is None:
            window = Window(period=period, allowance=allowance)
            self.windows.append(window)
        window.allowance = allowance
        window.asked_at = now_ms
        window.pay_debt(now_ms)
        return window

    def spend(self, now_ms: int, *, starts: int = 0, charged: int = 0) -> None:
        """Even a start can become a debt, if a charge has filled the window since its permit."""
        for window in self.windows:
            window.debt += starts + charged
            window.pay_debt(now_ms)
            window.starts += starts
            window.spent += starts + charged
            if window.starts > COST_SAMPLE_STARTS:
                window.starts //= 2
                window.spent //= 2

    def ttl_ms(self, now_ms: int) -> float:
        """How long to store it, so that no pause or debt is forgotten before it has run out."""
        debts_ms = ((2 + each.debt / each.allowance) * each.span_ms for each in self.windows)
        return min(max([self.paused_until - now_ms, 0, *debts_ms]), MAX_EXTRA_TTL_MS) + STATE_TTL_MS

    def reading(self, limit: Limit, running: int, starting: int, now_ms: int) -> LimitReading:
        """`running` counts all of the limit's permits, and `starting` some of them."""
        used = 0
        cost = 1.0
        if limit.rate:
            allowance, seconds = parse_rate(limit.rate)
            used = starting
            if window := next((w for w in self.windows if w.period == seconds * 1000), None):
                used += window.used(allowance, now_ms)
                cost = max(window.spent / max(window.starts, 1), 1)
        waiting = (each for each in self.line if each.asks_at + LINE_GRACE_MS > now_ms)
        return LimitReading(
            running=running,
            used=used,
            cost=cost,
            paused_ms=max(self.paused_until - now_ms, 0),
            holding_back=frozenset(each.of_queue for each in waiting if each.is_held),
        )


@dataclass(slots=True, kw_only=True)
class LimitUsage:
    """One limit's state and its counts of permits, across all workers."""

    state: LimitState = field(default_factory=LimitState)
    running: int = 0  # all the permits that are held
    starting: int = 0  # those whose steps are not yet known to have begun
    abandoned: int = 0  # permits that have just expired while starting, and so may have been used


@dataclass(kw_only=True)
class PermitAllocator:
    """Decides which jobs get permits at one moment, and changes `usage` to match.

    A limit that is missing from `usage` gives no permits.
    """

    usage: Mapping[str, LimitUsage]
    now_ms: int
    held_back: dict[str, float] = field(default_factory=dict)  # seconds to wait, by queue

    def apply(self, updates: LimitUpdates) -> None:
        """Call this first. The counts in `usage` must already allow for `updates`."""
        now_ms = self.now_ms
        starts = Counter(name for each in updates.started for name in each.limits)
        for name, usage in self.usage.items():
            state = usage.state
            state.advance(now_ms)
            for _ in range(starts[name]):
                state.spend(now_ms, starts=1)
            state.spend(now_ms, charged=updates.charges.get(name, 0))
            state.spend(now_ms, starts=usage.abandoned)
            if seconds := updates.pauses.get(name):
                state.paused_until = max(state.paused_until, now_ms + math.ceil(seconds * 1000))

    def share_out(
        self,
        requests: Sequence[ClaimRequest | ResumeRequest],
        wanted: Sequence[int],
        max_jobs: float,
    ) -> list[int]:
        """How many of the `wanted` jobs of each request may start. The requests take turns."""
        given = [0] * len(requests)
        # A request keeps its seniority until the end of the call, though a permit resets it.
        since = [self._waiting_since(each) for each in requests]
        asking = deque(index for index, count in enumerate(wanted) if count)
        while asking and sum(given) < max_jobs:
            index = asking.popleft()
            request = requests[index]
            if any(limit.name not in self.usage for limit in request.limits):
                self.held_back[request.queue] = MAX_WAIT_MS / 1000
            elif any(self._wait_ms(x, request, since[index]) for x in request.limits):
                self._hold_back(request)
            else:
                self._grant(request)
                given[index] += 1
                if given[index] < wanted[index]:
                    asking.append(index)
                elif isinstance(request, ResumeRequest):
                    self._leave_lines(request)
        return given

    def no_permit_for_ms(self, request: ClaimRequest | ResumeRequest) -> int:
        """How long a refused request will certainly go on being refused, if nothing else happens.

        A simulated clock can jump this far, where a real worker asks again every MAX_WAIT_MS.
        """
        waits_ms = []
        for limit in request.limits:
            waits_ms.append(self._wait_ms(limit, request, self._waiting_since(request)))
            for window in self.usage[limit.name].state.windows:
                waits_ms.append(window.debt // window.allowance * window.span_ms)
        return max(waits_ms)

    def _places(self, request: ClaimRequest | ResumeRequest) -> list[Waiter]:
        lines = (self.usage[x.name].state.line for x in request.limits if x.name in self.usage)
        return [each for line in lines for each in line if each.of_queue == request.queue]

    def _waiting_since(self, request: ClaimRequest | ResumeRequest) -> int:
        """One time for all of a queue's limits, so that two queues never wait for each other."""
        return min([self.now_ms, *(each.since for each in self._places(request))])

    def _wait_ms(self, limit: Limit, request: ClaimRequest | ResumeRequest, since: int) -> int:
        """How long the limit is likely to have no permit for the queue. It is 0 if it has one."""
        queue = request.queue
        usage = self.usage[limit.name]
        now_ms = self.now_ms
        window = usage.state.window_for(limit.rate, now_ms) if limit.rate else None
        if usage.state.paused_until > now_ms:
            return usage.state.paused_until - now_ms
        room = math.inf
        if window:
            room = window.allowance - sum(window.amounts) - window.debt - usage.starting
            if room <= 0:
                return window.ends[0] - now_ms if window.ends else POLL_MS
        if limit.concurrency:
            room = min(room, limit.concurrency - usage.running)
        line = usage.state.line
        if isinstance(request, ClaimRequest) and any(x.queue == queue + RESUMING for x in line):
            return POLL_MS
        starved = {
            other.of_queue
            for other in line
            if (other.since, other.of_queue) < (since, queue) and now_ms - other.since >= STARVED_MS
        }
        return POLL_MS if room <= len(starved - {queue}) else 0

    def _grant(self, request: ClaimRequest | ResumeRequest) -> None:
        for limit in request.limits:
            self.usage[limit.name].running += 1
            self.usage[limit.name].starting += 1
        for place in self._places(request):
            place.since = self.now_ms

    def _hold_back(self, request: ClaimRequest | ResumeRequest) -> None:
        queue = request.queue
        since = self._waiting_since(request)
        waits_ms = [self._wait_ms(limit, request, since) for limit in request.limits]
        longest_ms = max(waits_ms)
        ask_in_ms = min(longest_ms, MAX_WAIT_MS)
        asks_at = self.now_ms + ask_in_ms
        self._leave_lines(request)
        for limit, wait_ms in zip(request.limits, waits_ms, strict=True):
            # No permit is kept for a queue that another of its limits will hold back for long.
            if wait_ms == longest_ms or longest_ms < STARVED_MS:
                place = Waiter(
                    queue=_name_in_line(request), since=since, asks_at=asks_at, is_held=wait_ms > 0
                )
                self.usage[limit.name].state.line.append(place)
        self.held_back[queue] = ask_in_ms / 1000

    def _leave_lines(self, request: ClaimRequest | ResumeRequest) -> None:
        for limit in request.limits:
            state = self.usage[limit.name].state
            state.line = [each for each in state.line if each.queue != _name_in_line(request)]


def _name_in_line(request: ClaimRequest | ResumeRequest) -> str:
    return request.queue + RESUMING if isinstance(request, ResumeRequest) else request.queue
