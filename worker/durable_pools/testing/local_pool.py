"""Works through one step's jobs with a worker's own job table and scheduler, on a store in memory.

The clock is simulated, so a test of `500/m` takes no time. It stands still while steps run, and
jumps when every job is waiting for a limit or after a RetryAfter. Only timeouts take real time.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

from durable_pools.queues.jobs import ClaimRequest, Message, ResumeRequest, Settlement
from durable_pools.queues.memory.leasing import Leasing
from durable_pools.queues.memory.store import MemoryStore
from durable_pools.runner.checkpoints import Checkpoint
from durable_pools.runner.messages import (
    BadTask,
    Command,
    Deferred,
    Finished,
    HandedOver,
    Split,
    Start,
)
from durable_pools.settings import Settings
from durable_pools.steps import Step
from durable_pools.supervisor import scheduler
from durable_pools.supervisor.answers import Rules
from durable_pools.supervisor.jobs import JobTable
from durable_pools.supervisor.records import Entry, Phase, RunnerState, ServedName
from durable_pools.testing.outcome import StepOutcome
from durable_pools.testing.recorder import Ending, Recorder, Recording
from durable_pools.testing.saves import Saves
from durable_pools.wire.messages import Json, Kind, worker_failure

_QUEUE = "tasks"
_START_MS = 3_600_000  # on a whole hour, since a limit's window rounds its times


class LocalPool:
    """With `is_one_try`, a step that raises RetryAfter ends there, and no limit holds any back."""

    def __init__(
        self, recorder: Recorder, step: Step, settings: Settings, slots: int, *, is_one_try: bool
    ) -> None:
        self._recorder = recorder
        self._bounds = settings.bounds
        self._timeout = step.timeout
        self._is_one_try = is_one_try
        self._capacity = scheduler.Capacity(slots)
        self._now = 0.0
        self._store = MemoryStore(lambda: _START_MS + round(1000 * self._now))
        fair_by = {_QUEUE: step.fair_by} if step.fair_by and not is_one_try else {}
        options = replace(settings.lease_options, fair_by=fair_by)
        self._leasing = Leasing(self._store, [_QUEUE], options)
        name = ServedName(
            step.name,
            (step.name,),
            timeouts={step.name: step.timeout} if step.timeout else {},
            limits=() if is_one_try else step.limits,
            batching=step.batching and replace(step.batching, max_wait=0),  # no more will come
        )
        rules = Rules(
            bounds=settings.bounds,
            max_stalls=self._leasing.max_stalls,
            stalled_too_often=self._leasing.stalled_too_often,
            address=lambda _job, kind, payload: Message(kind, "results", payload),
            max_retry_after=settings.max_retry_after,
        )
        self._table = JobTable({_QUEUE: name}, rules, lambda *_: None, tickets=recorder.tickets)
        self._commands: list[Command] = []
        self._runner = RunnerState(self._commands.append, Phase.SERVING)
        self._refused: ClaimRequest | ResumeRequest | None = None
        self._running: list[tuple[Entry, Recording]] = []
        self._outcomes: dict[bytes, StepOutcome] = {}  # by job, in the order of their last starts
        self._saves: dict[bytes, Saves] = {}  # by job

    async def run(self, tasks: Sequence[tuple[bytes, Saves]]) -> list[StepOutcome]:
        for data, saves in tasks:
            self._saves[self._store.add(_QUEUE, data).id] = saves
            if saves.first is not None:
                saves.latest = Checkpoint(data, self._bounds).as_stored(saves.first)
        while self._store.queues[_QUEUE].jobs:
            if self._exchange() | self._start():
                continue
            if self._running:
                await self._wait_for_steps()
            else:
                self._move_the_clock()
        orders = {job: number for number, job in enumerate(self._outcomes)}
        return [
            replace(self._outcomes[job], start_order=orders[job], saves=saves.values)
            for job, saves in self._saves.items()
        ]

    def _send_commands(self) -> None:
        """Checkpoints are kept by job, not in the store, since a test's steps may share an id."""
        for command in self._commands:
            if isinstance(command, Start):
                jobs = ((x, self._runner.jobs[x].job.id) for x, _ in command.jobs)
                command.checkpoints = {x: v for x, job in jobs if (v := self._saves[job].latest)}
            self._recorder.runner.handle(command)
        self._commands.clear()

    def _ready(self) -> list[str]:
        return [_QUEUE] if self._store.queues[_QUEUE] else []

    def _renew(self) -> None:
        leases = self._table.leases
        self._leasing.renew(leases.with_new_notes())
        leases.unstored.clear()

    def _exchange(self) -> bool:
        """Returns whether any job has been settled, claimed or resumed."""
        table, now = self._table, self._now
        permits = table.leases.permits
        self._renew()
        settlements = table.leases.next_batch(now)
        requests, max_jobs, _ = scheduler.what_to_claim(
            self._ready(), (), table, [self._runner], self._capacity, now
        )
        count = int(min(max_jobs, len(self._store.queues[_QUEUE])))
        reply = self._leasing.exchange(settlements, requests, count, (), permits.take_unsent())
        table.leases.answered(settlements, reply.outcomes, now)
        for each in settlements:
            self._note_result(each)
        if reply.limited and isinstance(requests[0], ClaimRequest | ResumeRequest):
            self._refused = requests[0]
            permits.ask_at[_QUEUE] = now + reply.limited[_QUEUE]
        table.resume(reply.resumed, now)
        table.claim(reply.jobs, now, reply.now_ms)
        return bool(settlements or reply.jobs or reply.resumed)

    def _start(self) -> bool:
        table, now = self._table, self._now
        starts = scheduler.where_to_start(table, [self._runner], self._capacity, now, self._ready())
        for runner, entries in starts:
            table.start(runner, entries, now)
            self._send_commands()
            for entry in (each for each in entries if each.runner):
                table.leases.permits.started(entry.job)
                saves = self._saves[entry.job.id]
                recording = self._recorder.record(entry.ticket, self._timeout, saves)
                self._running.append((entry, recording))
        return bool(starts)

    async def _wait_for_steps(self) -> None:
        """They are taken in the order of their starts, so a test always has the same result."""
        running, self._running = self._running, []
        for entry, recording in running:
            ending = await recording.ending
            outcome = replace(recording.so_far, started_at=round(self._now, 3))
            for limit, amount in outcome.charges.items():
                self._table.leases.permits.charge(entry.job, limit, amount)
            if recording.is_killed:
                ending = HandedOver(entry.ticket)
            elif isinstance(ending, HandedOver) and self._recorder.is_draining:  # with no other pod
                outcome = replace(outcome, is_handed_over=True)
                ending = Finished(entry.ticket, Kind.RESULT, b"{}", ok=True)
            elif isinstance(ending, Deferred) and self._is_one_try:
                outcome = replace(outcome, retry_after=ending.seconds)
                ending = ending.failure
            self._outcomes.pop(entry.job.id, None)
            self._outcomes[entry.job.id] = outcome
            self._tell_the_table(entry, ending)
            self._send_commands()

    def _tell_the_table(self, entry: Entry, ending: Ending | None) -> None:
        table, runner, now = self._table, self._runner, self._now
        match ending:
            case Finished():
                table.finish(runner, ending, now)
            case Deferred():
                table.retry_after(runner, ending, now)
            case HandedOver(ticket):
                table.hand_over(runner, ticket, now)
            case BadTask():
                table.reject(runner, ending, now)
            case Split():
                table.split(runner, ending, now)
            case None:  # A test cannot kill its runner, so it does not wait for the code to stop.
                table.time_out([entry], now)
                table.abandon([entry], now)

    def _note_result(self, settlement: Settlement) -> None:
        outcome = self._outcomes.get(settlement.job.id, StepOutcome())
        if outcome.retry_after is None and not outcome.is_handed_over:
            unreadable: Json = {"error": worker_failure(settlement.reason, retryable=False)}
            result = json.loads(settlement.message.payload) if settlement.message else unreadable
            outcome = replace(
                outcome,
                output=result.get("output"),
                error=result.get("error"),
                events=result.get("events", outcome.events),
            )
        self._outcomes[settlement.job.id] = outcome

    def _move_the_clock(self) -> None:
        self._table.leases.permits.ask_at.clear()
        if refused := self._refused:
            self._refused = None
            now_ms = round(1000 * self._now) + self._leasing.no_permit_for_ms(refused)
            self._now = max(self._now, now_ms / 1000)
        else:
            deferred = self._table.states.deferred.values()
            self._now = min(each.resume_at for each in deferred)
