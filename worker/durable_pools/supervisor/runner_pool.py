"""Keeps the runners running: starts them, replaces them, and ends them."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Protocol

from durable_pools.errors import StartupError
from durable_pools.logs import about
from durable_pools.runner.messages import (
    Close,
    Command,
    Drain,
    Manifest,
    Ready,
    Refused,
    Report,
)
from durable_pools.settings import Settings
from durable_pools.supervisor.jobs import STOP_SECONDS
from durable_pools.supervisor.records import Phase, RunnerState
from durable_pools.supervisor.scheduler import GRACE_SECONDS, should_retire, stuck_steps

log = logging.getLogger(__name__)

_CLOSE_SECONDS = 10  # for the app's lifespan to end


class RunnerHandle(Protocol):
    pid: int | None  # None for a runner in our own process, which cannot be replaced
    ran_out_of_memory: bool  # once it has ended: whether the kernel killed it for that
    last_stack: str  # likewise: where it was, if it died of a signal such as SIGSEGV

    async def run(self, on_reports: Callable[[Sequence[Report]], None]) -> str:
        """Returns when the runner has ended, with how."""

    def send(self, command: Command) -> None: ...

    def unblock(self) -> None:
        """Interrupt the steps that block a thread, or the runner's loop, past their timeouts."""

    def kill(self) -> None: ...


class RunnerListener(Protocol):
    """Is told what the runners do with their jobs."""

    def reported(self, runner: RunnerState, reports: Sequence[Report]) -> None: ...

    def crashed(self, runner: RunnerState, how: str, is_out_of_memory: bool) -> None: ...

    def needs_runners(self) -> bool:
        """False once a drain has no job left to start."""


class RunnerPool:
    def __init__(
        self,
        launch: Callable[[], RunnerHandle],
        settings: Settings,
        on_change: Callable[[], None],
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.listener: RunnerListener | None = None  # set before any job is started
        self.runners: list[RunnerState] = []
        self.manifest: Manifest | None = None  # from the first runner to start
        self.first_ready: Ready | None = None
        self.failure: StartupError | None = None
        self._launch = launch
        self._settings = settings
        self._on_change = on_change
        self._tasks = tasks
        self._handles: dict[RunnerState, RunnerHandle] = {}
        self._refusals: dict[RunnerState, Refused] = {}
        self._watchers: set[asyncio.Task[None]] = set()
        self._draining = self._closing = self._awaiting_an_exit = self._is_renewing = False
        self._unblock_at = 0.0

    @property
    def is_serving(self) -> bool:
        """Also true while a runner is being replaced that had nothing wrong with it."""
        return self._is_renewing or any(runner.phase is Phase.SERVING for runner in self.runners)

    @property
    def cannot_continue(self) -> bool:
        """A runner has failed to start, and none is left that is running anything."""
        return self.failure is not None and not any(runner.jobs for runner in self.runners)

    def pids(self) -> Iterator[int]:
        return (handle.pid for handle in self._handles.values() if handle.pid is not None)

    def start_missing(self) -> None:
        if self._closing or self._awaiting_an_exit or self.failure:
            return
        if self.listener and not self.listener.needs_runners():
            return
        active = sum(runner.phase is not Phase.RETIRED for runner in self.runners)
        for _ in range(self._settings.processes - active):
            handle = self._launch()
            runner = RunnerState(
                handle.send, steps_left=self._settings.max_steps_per_runner or math.inf
            )
            self.runners.append(runner)
            self._handles[runner] = handle
            self._watchers.add(watcher := self._tasks.create_task(self._watch(runner, handle)))
            watcher.add_done_callback(self._watchers.discard)

    def review(
        self,
        now: float,
        has_room_for_another: Callable[[], bool],
        in_the_way: Collection[RunnerState],
    ) -> None:
        """Retire the runners that should be, and end the retired ones that have no job left."""
        if self._closing:
            return
        may_unblock = now >= self._unblock_at
        for runner, handle in list(self._handles.items()):
            stuck = stuck_steps(runner, now)
            is_in_the_way = runner in in_the_way and runner.phase is Phase.SERVING
            if handle.pid is None:
                runner.has_run_a_step = False  # no other runner could be had
            elif is_in_the_way or should_retire(runner, now, has_room_for_another):
                for entry in stuck:
                    log.warning(
                        "the step has not stopped after its timeout", extra=about(entry.head)
                    )
                if runner.steps_left <= 0:
                    log.info(
                        "replacing a runner after %d steps", self._settings.max_steps_per_runner
                    )
                self._is_renewing |= is_in_the_way or runner.steps_left <= 0
                runner.phase = Phase.RETIRED
                self.start_missing()
            if stuck and may_unblock:
                self._unblock_at = now + GRACE_SECONDS
                handle.unblock()
            if runner.phase is Phase.RETIRED:
                self._end_retired(runner, handle, bool(stuck), now)

    def _end_retired(
        self, runner: RunnerState, handle: RunnerHandle, is_stuck: bool, now: float
    ) -> None:
        # Its other steps get some time to end, but the stuck one's failure cannot wait for ever.
        must_stop = is_stuck and (
            len(runner.overdue) == len(runner.jobs)
            or now >= min(runner.overdue.values()) + STOP_SECONDS
        )
        if must_stop or now >= runner.kill_at:
            runner.was_killed = True
            handle.kill()
        elif not runner.jobs and runner.kill_at == math.inf:
            runner.kill_at = now + _CLOSE_SECONDS
            handle.send(Close())

    def drain(self) -> None:
        self._draining = True
        for runner in self.runners:
            runner.send(Drain())

    async def close(self) -> None:
        """End every runner. One that is still running a step is killed."""
        self._closing = True
        for runner, handle in self._handles.items():
            if runner.jobs or runner.phase is Phase.STARTING:
                handle.kill()
            else:
                handle.send(Close())
            runner.phase = Phase.RETIRED  # so that no waiting job is started on it
        if self._watchers:
            await asyncio.wait(self._watchers, timeout=_CLOSE_SECONDS)
        for handle in self._handles.values():
            log.warning("the app's lifespan did not end within %ds", _CLOSE_SECONDS)
            handle.kill()

    async def _watch(self, runner: RunnerState, handle: RunnerHandle) -> None:
        began, timeout = time.monotonic(), self._settings.startup_timeout
        deadline = asyncio.get_running_loop().call_later(timeout, self._end_if_starting, runner)
        try:
            how = await handle.run(lambda reports: self._on_reports(runner, reports))
        finally:
            deadline.cancel()
            self.runners.remove(runner)
            del self._handles[runner]
        if self._closing:
            return
        self._awaiting_an_exit = False
        if runner.phase is Phase.STARTING:
            unexplained = Refused(f"the runner {how} as it started", StartupError.exit_code)
            self._failed_to_start(self._refusals.pop(runner, unexplained))
        elif runner.jobs or runner.phase is Phase.SERVING:
            was_idle = not runner.jobs
            runner.last_stack = handle.last_stack
            if self.listener:
                self.listener.crashed(runner, how, handle.ran_out_of_memory)
            if was_idle:  # wait, or a runner that keeps dying at once would spin
                await asyncio.sleep(1 - (time.monotonic() - began))
        self.start_missing()
        self._on_change()

    def _on_reports(self, runner: RunnerState, reports: Sequence[Report]) -> None:
        if runner.phase is not Phase.STARTING:
            if self.listener:
                self.listener.reported(runner, reports)
            return
        match reports[0]:  # a runner says nothing else until it is given a job
            case Ready(manifest) as ready:
                runner.phase, self._is_renewing = Phase.SERVING, False
                self.manifest = self.manifest or manifest
                self.first_ready = self.first_ready or ready
                if self._draining:
                    runner.send(Drain())
                self._on_change()
            case Refused() as refusal:
                self._refusals[runner] = refusal

    def _end_if_starting(self, runner: RunnerState) -> None:
        if runner.phase is Phase.STARTING:
            seconds = self._settings.startup_timeout
            reason = f"the app did not start within the startup timeout of {seconds:g}s"
            self._refusals[runner] = Refused(reason, 1)
            self._handles[runner].kill()

    def _failed_to_start(self, refusal: Refused) -> None:
        if any(runner.phase is Phase.RETIRED for runner in self.runners):
            # The old runner may hold what the new one needs, such as a GPU.
            log.warning("%s; trying again when an older runner has ended", refusal.reason)
            self._awaiting_an_exit = True
        elif self.failure is None:
            self.failure = StartupError(refusal.reason)
            self.failure.exit_code = refusal.exit_code
