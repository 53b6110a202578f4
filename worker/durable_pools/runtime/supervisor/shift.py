"""The worker at work: what becomes of each job between its claim and its settlement."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Collection, Iterable
from typing import NoReturn

from durable_pools import __version__
from durable_pools.concurrency import resolve
from durable_pools.errors import StartupError
from durable_pools.queues.errors import BrokerError
from durable_pools.queues.jobs import Action, ClaimRequest, Job, Message, Settlement
from durable_pools.queues.layout import QUEUE_NAMES, Layout
from durable_pools.queues.layouts import layout_of
from durable_pools.queues.transports import TRANSPORTS
from durable_pools.runtime.logs import about
from durable_pools.runtime.protocol import Manifest
from durable_pools.runtime.pump import Pump
from durable_pools.runtime.supervisor.announcer import Announcer
from durable_pools.runtime.supervisor.cancellations import Cancellations
from durable_pools.runtime.supervisor.capacity import Capacity
from durable_pools.runtime.supervisor.crew import Crew
from durable_pools.runtime.supervisor.lanes import Claim, Lane
from durable_pools.runtime.supervisor.meter import Meter
from durable_pools.settings import Settings
from durable_pools.wire.descriptor import describe
from durable_pools.wire.messages import (
    Json,
    Kind,
    cancellation,
    failure,
    now_ms,
    timeout_failure,
    worker_failure,
)
from durable_pools.wire.names import Address
from durable_pools.wire.payloads import dumps
from durable_pools.wire.send import batch_of
from durable_pools.wire.status import MAX_POISONS, Poison

log = logging.getLogger(__name__)

_TICK = 0.1


class Shift:
    """Begins once a runner has said what it serves. It is the crew's listener."""

    def __init__(self, settings: Settings, manifest: Manifest, crew: Crew) -> None:
        self._crew = crew
        self._limits = settings.limits
        self._started_ms = now_ms()  # before the consumer's: older leases pass for a dead worker's
        self.draining = False
        self._poisons: deque[Poison] = deque(maxlen=MAX_POISONS)
        address = _address(settings, manifest)
        layout = layout_of(address)
        self.lanes = _lanes(layout, manifest)
        self._lane_of = {layout.task_queue(t): lane for lane in self.lanes for t in lane.tokens}
        self._layout = layout
        self._routes = {kind.value: (kind, layout.queue(kind)) for kind in QUEUE_NAMES}

        transport = TRANSPORTS[address.transport]
        terms = settings.lease_options
        self._consumer = transport.queue(settings.endpoint, list(self._lane_of), terms)
        self._presence = transport.presence(settings.endpoint, layout, terms)
        self._meter = Meter(crew.pids)
        option = manifest["concurrency"] if settings.concurrency is None else settings.concurrency
        try:
            self.capacity = Capacity(resolve(option), settings, self._lane_of, self._meter)
        except ValueError as error:
            raise StartupError(str(error)) from None
        self.pump = Pump(self._consumer, self._wants, self._claimed)
        self._cancellations = Cancellations()
        registrations = [
            {**entry, "group": layout.tokens(entry["name"])[0]}
            for entry in manifest["registrations"]
        ]
        descriptor = describe(
            settings.instance_id, __version__, address, manifest["steps"], registrations, now_ms()
        )
        self._announcer = Announcer(self._presence, self.lanes, descriptor, self._status)
        log.info(
            "serving %s from %s at %s",
            ", ".join(token for lane in self.lanes for token in lane.tokens),
            address.effective_prefix,
            settings.endpoint,
        )

    async def run(self) -> None:
        """Work until cancelled, then take the worker's keys out of Redis."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.pump.run())
                tasks.create_task(self.pump.watch())
                tasks.create_task(self._cancellations.listen(self._presence, self._cancel_steps))
                tasks.create_task(self._announcer.run())
                tasks.create_task(self._keep_time())
        finally:
            if self.pump.connected:
                await self._announcer.withdraw()
            await self._consumer.close()
            await self._presence.close()

    def drain(self) -> None:
        self.draining = True
        self.pump.stop_claiming()
        self._crew.drain()
        self._announcer.refresh()

    def hand_back(self, claim: Claim) -> None:
        self.capacity.ended(claim, None)
        self.pump.submit(Settlement(Action.RELEASE, claim.job))

    def finished(self, claim: Claim, kind: str, payload: bytes, ok: bool) -> None:
        self.capacity.ended(claim, ok)
        self.pump.submit(Settlement(Action.COMPLETE, claim.job, self._reply(claim, kind, payload)))
        if claim.progress is not None:
            self._announcer.last_beat(claim)

    def rejected(self, claim: Claim, reason: str) -> None:
        self._fail(claim, reason, retryable=False)

    def timed_out(self, claim: Claim, seconds: float) -> None:
        error = timeout_failure(seconds)
        log.warning("%s", error["message"], extra=about(claim.head))
        self._answer(claim, error)

    def crashed(self, claim: Claim, how: str) -> bool:
        claim.job.stalls += 1
        if claim.job.stalls > self._consumer.max_stalls:
            self._give_up(claim, f"{self._consumer.stalled_too_often}: its runner {how}")
            return False
        self.pump.renew_now()  # which stores the count
        return True

    def event(self, claim: Claim, event: bytes) -> None:
        self._announcer.event(claim, event)

    def step_event(self, event: bytes) -> None:
        self._send(Kind.STEP_EVENT, event)

    def has_room_for_runner(self) -> bool:
        used, limit = self._meter.memory()
        return 2 * used < 0.8 * limit

    def _wants(
        self, ready: Iterable[str], backlogged: Collection[str], unsettled: Collection[str]
    ) -> tuple[list[ClaimRequest], float]:
        if not self._crew.is_accepting:
            return [], 0
        return self.capacity.wants(ready, backlogged, unsettled)

    def _claimed(self, jobs: list[Job]) -> None:
        now, clock, runnable = time.monotonic(), now_ms(), []
        for job in jobs:
            claim = Claim(job, self._lane_of[job.queue], self._limits, now)
            self.capacity.started(claim, max(clock - job.enqueued_ms, 0) / 1000)
            if job.doomed:
                self._give_up(claim, job.doomed)
            elif self.draining:  # the call that claimed it was already on its way
                self.hand_back(claim)
            elif job.size > self._limits.max_bytes:
                self.rejected(claim, f"the task {self._limits.too_large(job.size)}")
            elif self._cancellations.covers(claim) and claim.head and claim.head.step_id:
                claim.cancelled = True
                self._answer(claim, cancellation(claim.head.run_id))
            else:
                runnable.append(claim)
        self._crew.assign(runnable)
        for claim in runnable if self._layout.queues_beats else ():
            if beat := self._announcer.pickup_beat(claim):
                self._send(Kind.BEAT, beat)

    def _send(self, kind: Kind, payload: bytes) -> None:
        self.pump.send(Message(*self._routes[kind], payload))

    def _reply(self, claim: Claim, kind: str, payload: bytes) -> Message:
        if batch := batch_of(payload):
            return Message(
                Kind.SEND_REPLY, self._layout.send_reply_queue(claim.job.queue, batch), payload
            )
        return Message(*self._routes[kind], payload)

    def _answer(self, claim: Claim, error: Json) -> None:
        assert claim.head is not None
        self.finished(claim, Kind.RESULT, dumps(failure(claim.head, error)), ok=False)

    def _give_up(self, claim: Claim, reason: str) -> None:
        run_id = claim.head.run_id if claim.head else "unknown"
        self._poisons.append(Poison(now_ms(), claim.lane.name, run_id, reason))
        self._fail(claim, reason)

    def _fail(self, claim: Claim, reason: str, retryable: bool = True) -> None:
        """Keep the job as failed, and tell the engine if we can, or its run would hang."""
        job, head, message = claim.job, claim.head, None
        log.error("job %s failed: %s", job.label, reason, extra=about(head))
        if head is not None and head.step_id is not None:
            result = dumps(failure(head, worker_failure(reason, retryable)))
            message = self._reply(claim, Kind.RESULT, result)
        self.capacity.ended(claim, ok=False)
        self.pump.submit(Settlement(Action.FAIL, job, message, reason))

    def _cancel_steps(self) -> None:
        self._crew.cancel(self._cancellations.covers)

    def _status(self) -> Json:
        status = self.capacity.status()
        status["startedAt"] = self._started_ms
        if self.draining:
            status["draining"] = True
        if self._poisons:
            status["poisons"] = list(self._poisons)
        if self._crew.crashes_in_a_row:
            status["crashesInARow"] = self._crew.crashes_in_a_row
            status["lastCrash"] = self._crew.last_crash
        return status

    async def _keep_time(self) -> NoReturn:
        connections = 1
        while True:
            await asyncio.sleep(_TICK)
            self.capacity.tick(time.monotonic())
            self.pump.poke()
            if self.pump.connections > connections:  # Redis may have lost our keys
                connections = self.pump.connections
                self._announcer.refresh()


def _address(settings: Settings, manifest: Manifest) -> Address:
    for part, values in manifest["address"].items():
        if len(values) > 1 and getattr(settings, part) is None:
            raise StartupError(
                f"the app's workers differ in their {part} ({', '.join(values)}), and a process "
                f"serves one: choose it with --{part}"
            )
    try:
        return settings.address(
            {part: found[0] for part, found in manifest["address"].items() if found}
        )
    except ValueError as error:
        raise StartupError(str(error)) from None


async def say_starting(settings: Settings) -> NoReturn:
    """Until cancelled, let the operator tell a slow start from a pod that cannot reach Redis."""
    layout = layout_of(settings.address({}))
    first = min(settings.steps or settings.workflows)
    presence = TRANSPORTS[settings.transport].presence(
        settings.endpoint, layout, settings.lease_options
    )
    await asyncio.sleep(2)  # most apps have started by now
    try:
        while True:
            try:
                await presence.announce_starting(layout.tokens(first)[0])
            except BrokerError as error:
                log.debug("%s", error)  # it is warned of once the app has started
            await asyncio.sleep(2)
    finally:
        await presence.close()


def _lanes(layout: Layout, manifest: Manifest) -> list[Lane]:
    lanes: dict[tuple[str, ...], Lane] = {}
    for name in (*manifest["steps"], *(entry["name"] for entry in manifest["registrations"])):
        tokens = layout.tokens(name)
        lane = lanes.setdefault(
            tokens, Lane(name, tokens, is_workflow=name not in manifest["steps"])
        )
        if name in manifest["timeouts"]:
            lane.timeouts[name] = manifest["timeouts"][name]
    return list(lanes.values())
