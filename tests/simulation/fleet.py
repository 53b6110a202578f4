"""Runs one scenario to its end, or to the first broken promise."""

import asyncio
import logging
import math
import time
import traceback
from contextlib import ExitStack
from dataclasses import dataclass
from random import Random
from unittest.mock import patch

from durable_pools.queues.layouts import layout_of
from durable_pools.queues.memory.store import MemoryStore
from durable_pools.settings import Settings
from durable_pools.supervisor import heartbeats, lease_loop, service
from durable_pools.wire.durations import parse_duration
from durable_pools.wire.messages import Kind
from durable_pools.wire.names import Address, pod_instance
from tests.simulation.cluster import Cluster
from tests.simulation.engine import Engine
from tests.simulation.faults import Faults
from tests.simulation.loop import EPOCH, virtual_time
from tests.simulation.monitor import TARGET_WAIT, Monitor
from tests.simulation.network import Network
from tests.simulation.operator import IDLE_TIMEOUT, Operator
from tests.simulation.scenario import Input, draw_scenario
from tests.simulation.witness import Witness

_PROGRESS_SECONDS = 400  # in which some run must end, however many kills it takes to find a culprit
_RECOVERY_SECONDS = 60  # after the last run has ended, in which the pool must be back to normal
_PROBATION_VERDICT_SECONDS = 13  # after a release's last failure, by which it has been judged
_SURE_FAILURES = 10  # of one step, after which a release that always throws must have gone
_WAKE_SECONDS = 4  # that a pod takes to start, at the most


@dataclass(frozen=True, kw_only=True)
class Outcome:
    broken: str | None  # the promise, in a word or two
    message: str
    scenario: object
    history: list[str]
    seconds: float  # of virtual time
    rollout: dict  # as the pool's status had it in the end

    def report(self, lines=40):
        return "\n".join(
            [f"{self.broken}: {self.message}", str(self.scenario), *self.history[-lines:]]
        )


def simulate(seed, scenario=None):
    draw = Random(seed)
    scenario = scenario or draw_scenario(draw)
    with ExitStack() as stack:
        for module in (heartbeats, service):
            stack.enter_context(patch.object(module, "_TICK_SECONDS", scenario.tick))
        stack.enter_context(patch.object(lease_loop, "_TICK_SECONDS", 10 * scenario.tick))
        logging.disable(logging.CRITICAL)
        stack.callback(logging.disable, logging.NOTSET)
        loop = stack.enter_context(virtual_time())
        fleet = Fleet(loop, draw, scenario)
        main = loop.create_task(fleet.run())
        loop.run_until(lambda: main.done() or fleet.failure or loop.errors)
        if error := (main.done() and main.exception()) or next(iter(loop.errors), None):
            fleet.fail("exception", repr(error), error)
        fleet.is_over = True
        broken, message = fleet.failure or (None, "")
        return Outcome(
            broken=broken,
            message=message,
            scenario=scenario,
            history=fleet.history(),
            seconds=loop.now,
            rollout=fleet.operator.rollout if fleet.operator else {},
        )


class _Store(MemoryStore):
    def __init__(self, fleet):
        super().__init__(
            lambda: int((EPOCH + fleet.loop.now) * 1000), fleet.scenario.announces_jobs
        )
        self._fleet = fleet

    def add(self, queue, data, *more):
        if queue == self._fleet.results_queue:
            return self._fleet.loop.call_soon(self._fleet.engine.receive, data)
        return super().add(queue, data, *more)


class Fleet:
    layout = layout_of(Address())
    results_queue = layout.queue(Kind.RESULT)

    def __init__(self, loop, draw, scenario):
        self.loop, self.draw, self.scenario = loop, draw, scenario
        self.failure = None
        self.is_over = False
        self.has_had_trouble = any(each.quirk for each in scenario.inputs)
        self.outages = []  # when each began and ended
        self.last_loss_at = -math.inf  # of a pod, with whatever it held
        self.provider_fails_until = self.provider_says_wait_until = -math.inf
        self._history = []
        self._queues = {step.name: self.layout.task_queue(step.name) for step in scenario.steps}
        self.network = Network()
        self.store = _Store(self)
        self.engine = Engine(self)
        self.witness = Witness(self)
        self.cluster = Cluster(self)
        self.operator = Operator(self) if scenario.has_operator else None
        self._faults = Faults(self)
        self._monitor = Monitor(self)

    def note(self, *words):
        self._history.append((self.loop.now, words))

    def history(self):
        return [f"{at:8.3f} {' '.join(map(str, words))}" for at, words in self._history]

    def fail(self, broken, message, error=None):
        if error:
            message += "\n" + "".join(traceback.format_exception(error)[-12:])
        if not (self.failure or self.is_over):
            self.note("BROKEN", broken)
            self.failure = broken, message

    def queue_of(self, step):
        return self._queues[step.name]

    def backlog_of(self, step):
        return self.store.queues[self.queue_of(step)]

    def wall_clock_ms(self):
        """As the process that asks has it."""
        return time.time_ns() // 10**6

    def settings_of(self, pod):
        scenario = self.scenario
        return Settings(
            instance_id=pod_instance(pod.name),
            steps=[step.name for step in scenario.steps],
            concurrency=scenario.concurrency,
            max_in_flight_per_pod=scenario.pod_cap,
            processes=scenario.processes,
            lease_duration=scenario.lease,
            max_stalls=scenario.max_stalls,
            max_steps_per_runner=scenario.max_steps_per_runner,
            drain_timeout=scenario.drain_timeout,
            candidate=pod.candidate,
            log_format="json",
        )

    async def run(self):
        scenario = self.scenario
        async with asyncio.TaskGroup() as tasks:
            background = [tasks.create_task(self._keep_watch())]
            if self.operator:
                background.append(tasks.create_task(self.operator.run()))
            for fault in scenario.faults:
                self.loop.call_later(fault.at, self._faults.cause, fault)
            if scenario.release_at:
                self.loop.call_later(scenario.release_at, self.operator.apply, "v2")
            if scenario.new_leader_at:
                self.loop.call_later(scenario.new_leader_at, self.operator.change_leader)
            for drawn in scenario.inputs:
                if drawn.at > self.loop.now:
                    await asyncio.sleep(drawn.at - self.loop.now)
                self.engine.start(drawn)
            await self._until_every_run_has_ended()
            await self._until_back_to_normal()
            for task in background:
                task.cancel()

    async def _keep_watch(self):
        while True:
            await asyncio.sleep(0.05)  # just after the operator's plan
            self.cluster.reconcile()
            self._monitor.look()
            await asyncio.sleep(0.95)

    async def _until_every_run_has_ended(self):
        def attempts_left():
            """A failed attempt is progress too, and each run has only so many."""
            runs = self.engine.open.values()
            return sum(self.scenario.attempts + 1 - run.attempt for run in runs)

        while left := attempts_left():
            what = "one of these runs to end: " + " ".join(list(self.engine.open)[:9])
            await self._until(lambda: attempts_left() < left, _PROGRESS_SECONDS, "hung", what)

    async def _until_back_to_normal(self):
        scenario, cluster = self.scenario, self.cluster
        ends = [each.at + each.seconds for each in scenario.faults]
        await asyncio.sleep(max([*ends, scenario.release_at or 0]) - self.loop.now + 0.01)
        if scenario.is_guarded:
            await self._until_the_rollout_has_ended()

        def is_normal():
            is_whole = all(pod.container and pod.container.is_serving for pod in cluster.pods)
            is_clear = not any(self.backlog_of(step).jobs for step in scenario.steps)
            is_calm = self.loop.now > self.network.troubled_until + 1 and not self.witness.calls
            return is_whole and is_clear and is_calm and len(cluster.pods) == scenario.min_replicas

        what = f"{scenario.min_replicas} healthy pods, with no job and no call left"
        await self._until(is_normal, _RECOVERY_SECONDS + IDLE_TIMEOUT, "not recovered", what)
        step = self.draw.choice(scenario.steps)
        seconds = _WAKE_SECONDS + TARGET_WAIT + step.max_wait
        if step.limits:  # the last pause may be in force, and lost permits may have yet to run out
            seconds += 10 + scenario.lease
        run = self.engine.start(Input(at=self.loop.now, step=step, seconds=0))
        await self._until(lambda: run.result, seconds, "not recovered", f"{run.id} to end")

    async def _until_the_rollout_has_ended(self):
        operator = self.operator

        def has_ended():
            rollout = operator.rollout
            is_new = rollout.get("revision") == operator.revision
            return is_new and rollout["phase"] in ("Complete", "RolledBack")

        seconds = parse_duration(operator.settings.max_judging_time) + 2 * _RECOVERY_SECONDS
        await self._until(has_ended, seconds, "rollout", "its end")
        if any(each["failures"] for each in operator.rollout.get("probation", {}).get("steps", ())):
            await asyncio.sleep(_PROBATION_VERDICT_SECONDS)
        is_rolled_back = operator.rollout["phase"] == "RolledBack"
        if self.scenario.release_throws:
            is_seen = max(self.engine.harmed.values(), default=0) >= _SURE_FAILURES
            if is_seen and not (is_rolled_back or self.scenario.faults):
                self.fail(
                    "stayed", f"a release has failed {self.engine.harmed}: {operator.rollout}"
                )
        elif is_rolled_back and not self._could_look_bad():
            self.fail("rolled back", operator.rollout["message"])

    def _could_look_bad(self):
        """The operator cannot tell a fault that hits only the new release from one of its own."""
        was_promoted = any(words[:2] == ("rollout", "Promoting") for _, words in self._history)
        return self._faults.has_hit_a_candidate or (was_promoted and self.provider_fails_until > 0)

    async def _until(self, condition, seconds, broken, what):
        deadline = self.loop.now + seconds
        while not condition():
            if self.loop.now > deadline:
                self.fail(broken, f"waited {seconds:g}s in vain for {what}")
            await asyncio.sleep(0.5)
