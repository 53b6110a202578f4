"""Keeps the runners running, gives them the claimed jobs, and finds the job that killed one."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count
from typing import Protocol

from durable_pools.errors import StartupError
from durable_pools.runtime.logs import about
from durable_pools.runtime.protocol import Commands, Manifest, Reports
from durable_pools.runtime.supervisor.lanes import Claim
from durable_pools.settings import Settings

log = logging.getLogger(__name__)

_GRACE = 1  # seconds for a step to heed its timeout before its runner is replaced
_TRIAL = 0.5  # seconds for which a suspect may hold up the others
_CLOSE = 10  # seconds for the app's lifespan to end


class RunnerHandle(Protocol):
    commands: Commands
    pid: int | None  # None for a runner in our own process, which cannot be replaced

    async def run(self) -> str:
        """Returns when the runner has ended, with how."""

    def unblock(self) -> None:
        """Interrupt a step that is blocking the runner's loop past its timeout."""

    def kill(self) -> None: ...


class Listener(Protocol):
    def finished(self, claim: Claim, kind: str, payload: bytes, ok: bool) -> None: ...

    def rejected(self, claim: Claim, reason: str) -> None: ...

    def timed_out(self, claim: Claim, seconds: float) -> None: ...

    def crashed(self, claim: Claim, how: str) -> bool:
        """This job killed its runner. Returns whether to run it again."""

    def event(self, claim: Claim, event: bytes) -> None: ...

    def step_event(self, event: bytes) -> None: ...

    def has_room_for_runner(self) -> bool: ...


class Seat:
    """One runner, and what it has been given. It hears that runner's reports."""

    def __init__(self, crew: "Crew", launch: Callable[[Reports], RunnerHandle]) -> None:
        self._crew = crew
        self.claims: dict[int, Claim] = {}
        self.overdue: set[int] = set()  # timed out, and still running
        self.is_ready = False
        self.is_retired = False  # takes nothing new, and ends with its last step
        self.on_trial = False  # its one job is suspected of killing a runner
        self.refusal: StartupError | None = None
        self.handle = launch(self)

    @property
    def is_serving(self) -> bool:
        return self.is_ready and not self.is_retired

    def ready(self, manifest: Manifest) -> None:
        self.is_ready = True
        self._crew.seat_ready(self, manifest)

    def refused(self, reason: str, exit_code: int) -> None:
        self.refusal = StartupError(reason)
        self.refusal.exit_code = exit_code

    def finished(self, ticket: int, kind: str, payload: bytes, ok: bool) -> None:
        if claim := self.take(ticket):
            self._crew.crashes_in_a_row = 0
            self._crew.listener.finished(claim, kind, payload, ok)

    def rejected(self, ticket: int, reason: str) -> None:
        if claim := self.take(ticket):
            self._crew.listener.rejected(claim, reason)

    def event(self, ticket: int, event: bytes) -> None:
        if claim := self.claims.get(ticket):
            self._crew.listener.event(claim, event)

    def progress(self, ticket: int, value: bytes) -> None:
        if claim := self.claims.get(ticket):
            claim.progress = value

    def step_event(self, event: bytes) -> None:
        self._crew.listener.step_event(event)

    def take(self, ticket: int) -> Claim | None:
        self.overdue.discard(ticket)
        claim = self.claims.pop(ticket, None)
        if claim and claim.timer:
            claim.timer.cancel()
        if not self.claims:
            self._crew.seat_emptied(self)
        return claim

    def take_all(self) -> list[Claim]:
        claims, self.claims = list(self.claims.values()), {}
        for claim in claims:
            if claim.timer:
                claim.timer.cancel()
        return claims


class Crew:
    listener: Listener  # set before any job is assigned

    def __init__(
        self,
        launch: Callable[[Reports], RunnerHandle],
        settings: Settings,
        on_change: Callable[[], None],
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._launch = launch
        self._settings = settings
        self._on_change = on_change
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()
        self._tickets = count()
        self._seats: dict[Seat, asyncio.Task[None]] = {}
        self._waiting: deque[Claim] = deque()
        self._suspects: deque[Claim] = deque()
        self._draining = self._closing = self._crowded = False
        self.manifest: Manifest | None = None
        self.failure: StartupError | None = None
        self.crashes = self.crashes_in_a_row = 0
        self.last_crash: str | None = None

    @property
    def is_serving(self) -> bool:
        return any(seat.is_serving for seat in self._seats)

    @property
    def is_accepting(self) -> bool:
        return not self._waiting and any(s.is_serving and not s.on_trial for s in self._seats)

    @property
    def is_beyond_repair(self) -> bool:
        """A runner has failed to start, and none is left that is running anything."""
        return self.failure is not None and not any(seat.claims for seat in self._seats)

    def pids(self) -> Iterator[int]:
        return (seat.handle.pid for seat in self._seats if seat.handle.pid is not None)

    def replenish(self) -> None:
        if self._closing or self._crowded or self.failure:
            return
        if self._draining and not (self._waiting or self._suspects):
            return
        for _ in range(self._settings.processes - sum(not s.is_retired for s in self._seats)):
            seat = Seat(self, self._launch)
            self._seats[seat] = self._tasks.create_task(self._attend(seat))

    def assign(self, claims: list[Claim]) -> None:
        self._waiting.extend(claims)
        self._distribute()

    def cancel(self, is_cancelled: Callable[[Claim], bool]) -> None:
        for claim in (*self._waiting, *self._suspects):
            claim.cancelled |= is_cancelled(claim)
        for seat in self._seats:
            for ticket, claim in seat.claims.items():
                if is_cancelled(claim):
                    claim.cancelled = True
                    seat.handle.commands.cancel(ticket)

    def drain(self) -> None:
        self._draining = True
        for seat in self._seats:
            seat.handle.commands.drain()

    async def close(self) -> list[Claim]:
        """End every runner, and return the jobs that were left unfinished."""
        self._closing = True
        left = [*self._waiting, *self._suspects]
        self._waiting.clear()
        self._suspects.clear()
        for seat in self._seats:
            # A step must be dead before its job is handed back, or two copies would overlap.
            if seat.claims or seat.overdue or not seat.is_ready:
                seat.handle.kill()
            else:
                seat.handle.commands.close()
            left += seat.take_all()
        if self._seats:
            await asyncio.wait(self._seats.values(), timeout=_CLOSE)
        for seat in self._seats:
            log.warning("the app's lifespan did not end within %ds", _CLOSE)
            seat.handle.kill()
        return left

    def seat_ready(self, seat: Seat, manifest: Manifest) -> None:
        self.manifest = self.manifest or manifest
        if self._draining:
            seat.handle.commands.drain()
        self._distribute()
        self._on_change()

    def seat_emptied(self, seat: Seat) -> None:
        seat.on_trial = False
        if seat.is_retired and seat.overdue:
            seat.handle.kill()
        elif seat.is_retired:
            seat.handle.commands.close()
        elif self._suspects or self._waiting:
            self._distribute()

    def _distribute(self) -> None:
        serving = [seat for seat in self._seats if seat.is_serving]
        for seat in serving:
            if self._suspects and not seat.claims and not seat.overdue:
                seat.on_trial = True
                self._give(seat, [self._suspects.popleft()])
                self._loop.call_later(_TRIAL, self._end_trial, seat, next(iter(seat.claims)))
        free = [seat for seat in serving if not seat.on_trial]
        if not (free and self._waiting):
            return
        shares: dict[Seat, list[Claim]] = {seat: [] for seat in free}
        if len(free) == 1:
            shares[free[0]] += self._waiting
        else:
            for claim in self._waiting:
                shares[min(free, key=lambda s: len(s.claims) + len(shares[s]))].append(claim)
        self._waiting.clear()
        for seat, claims in shares.items():
            self._give(seat, claims)

    def _give(self, seat: Seat, claims: list[Claim]) -> None:
        batch, cancelled = [], []
        for claim in claims:
            ticket = next(self._tickets)
            seat.claims[ticket] = claim
            batch.append((ticket, claim.job.data))
            if claim.cancelled:
                cancelled.append(ticket)
            if claim.lane.timeouts and claim.head and claim.head.name in claim.lane.timeouts:
                seconds = claim.lane.timeouts[claim.head.name]
                claim.timer = self._loop.call_later(seconds, self._time_out, seat, ticket, seconds)
        if batch:
            seat.handle.commands.start(batch)
        for ticket in cancelled:
            seat.handle.commands.cancel(ticket)

    def _end_trial(self, seat: Seat, ticket: int) -> None:
        """A long suspect keeps its runner to itself, and the rest move on to a new one."""
        if ticket in seat.claims and self.listener.has_room_for_runner():
            self._retire(seat)

    def _time_out(self, seat: Seat, ticket: int, seconds: float) -> None:
        claim = seat.claims.pop(ticket)
        seat.overdue.add(ticket)
        seat.handle.commands.cancel(ticket)
        self.listener.timed_out(claim, seconds)
        self._loop.call_later(_GRACE, self._give_up_on, seat, ticket, claim)

    def _give_up_on(self, seat: Seat, ticket: int, claim: Claim) -> None:
        if ticket not in seat.overdue or seat not in self._seats:
            return
        if not seat.is_retired:
            log.warning("the step has not heeded its timeout", extra=about(claim.head))
            self._retire(seat)
        seat.handle.unblock()
        if not seat.claims:
            self.seat_emptied(seat)
        self._loop.call_later(_GRACE, self._give_up_on, seat, ticket, claim)

    def _retire(self, seat: Seat) -> None:
        if seat.handle.pid is not None:
            seat.is_retired = True
            self.replenish()

    async def _attend(self, seat: Seat) -> None:
        started = time.monotonic()
        timeout = self._settings.startup_timeout
        deadline = self._loop.call_later(timeout, self._too_slow, seat)
        try:
            how = await seat.handle.run()
        finally:
            deadline.cancel()
            del self._seats[seat]
        if self._closing:
            return
        self._crowded = False
        if not seat.is_ready:
            self._failed_to_start(seat.refusal or StartupError(f"the runner {how} as it started"))
        elif seat.claims or not seat.is_retired:
            idle = not seat.claims
            self._crashed(seat, how)
            if idle:  # with no job to blame and use up, this could be a tight loop
                await asyncio.sleep(1 - (time.monotonic() - started))
        self.replenish()
        self._distribute()
        self._on_change()

    def _too_slow(self, seat: Seat) -> None:
        if not seat.is_ready:
            seconds = self._settings.startup_timeout
            seat.refused(f"the app did not start within the startup timeout of {seconds:g}s", 1)
            seat.handle.kill()

    def _failed_to_start(self, error: StartupError) -> None:
        if any(seat.is_retired for seat in self._seats):
            # The old runner may hold what the new one needs, such as a GPU.
            log.warning("%s; trying again when an older runner has ended", error)
            self._crowded = True
        else:
            self.failure = self.failure or error

    def _crashed(self, seat: Seat, how: str) -> None:
        claims = seat.take_all()
        self.crashes += 1
        self.crashes_in_a_row += 1
        self.last_crash = how
        log.error("a runner %s with %d steps in flight", how, len(claims))
        if len(claims) != 1 or seat.overdue:
            self._suspects.extend(reversed(claims))  # the newest is the likeliest cause
            return
        if seat.on_trial:  # found, so the others can run together
            self._waiting.extendleft(self._suspects)
            self._suspects.clear()
        if self.listener.crashed(claims[0], how):
            self._suspects.appendleft(claims[0])
