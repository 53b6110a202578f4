"""One life of a pod's container: a real supervisor, and real runners in modelled processes."""

import asyncio
import json
import math
from contextvars import Context

from durable_pools.launch.spawn import runner_options
from durable_pools.queues.memory.backend import MemoryBackend
from durable_pools.runner.app import App
from durable_pools.runner.runner import Runner
from durable_pools.supervisor.host import Host
from durable_pools.supervisor.supervisor import Supervisor
from durable_pools.wire.names import pod_instance
from tests.simulation.app import worker_for
from tests.simulation.loop import Process
from tests.simulation.network import Link
from tests.simulation.witness import NEWS_SECONDS

_MEMORY_LIMIT = 2**29
_IDLE_RUNNER_SHARE = 0.04  # of that limit


class Container:
    def __init__(self, fleet, pod):
        self.fleet, self.pod, self._loop = fleet, pod, fleet.loop
        self.process = Process(pod.skew)
        self.link = Link(fleet, self._heard)
        self.runners = []
        self.cancellations = {}  # when each was heard, by run
        self.is_draining = self.has_exited_cleanly = False
        self._lease_prefix = None
        self._frozen_until = -math.inf
        self._given_up_until = -math.inf  # while others may have taken its jobs and permits
        self._silences = []  # when each began and ended
        self.settings = fleet.settings_of(pod)
        host = Host(launch=self._launch, backend=self._backend, meter=lambda _pids: self)
        self._supervisor = Supervisor(self.settings, host)
        self.process.spawn(self._supervise())

    def __str__(self):
        return self.pod.name

    @property
    def lease_prefix(self):
        return self._lease_prefix or b"(it has not started)"

    @property
    def is_reachable(self):
        return self.process.is_running and self._loop.now > self.link.cut_until + 3

    @property
    def is_serving(self):
        has_runner = any(each.is_ready and not each.is_worn_out for each in self.runners)
        return self.is_reachable and has_runner and not self.is_draining

    @property
    def is_taken_for_dead(self):
        return self._loop.now < self._given_up_until

    def was_given_up_since(self, moment):
        return self._given_up_until > moment

    def was_frozen_since(self, moment):
        return self._frozen_until > moment

    def could_tell_the_store(self, moment):
        """Whether it was in touch with the store for a while from that moment."""
        silences = [*self._silences, *self.fleet.outages]
        return not any(a < moment + NEWS_SECONDS and moment < b + 3 for a, b in silences)

    def calls(self):
        return [call for call in self.fleet.witness.calls if call.container is self]

    def held_runs(self):
        return [run for run in self.fleet.engine.open.values() if run.is_held_by(self)]

    # What can be done to it.

    def terminate(self):
        self.is_draining = True
        self._loop.call_soon(self._supervisor.stop, context=self.process.context)

    def die(self, *, is_oom=False):
        self._silences.append((self._loop.now, math.inf))
        self._strand_jobs(is_loss=not is_oom, is_evidence=is_oom)
        held = list(self.held_runs())

        def strand_late_claims():
            """A claim that it has sent may be on its way, or be waiting in a store that hangs."""
            for run in [each for each in self.held_runs() if each not in held]:
                held.append(run)
                self.fleet.engine.died_with(run, is_loss=not is_oom, is_evidence=is_oom)
            if (seconds := self.fleet.network.hangs_until - self._loop.now) > -0.01:
                self._loop.call_later(seconds + 0.05, strand_late_claims)

        self._loop.call_later(0.05, strand_late_claims, context=Context())
        self.process.kill()
        for runner in list(self.runners):
            runner.end()

    def freeze(self, seconds):
        self._frozen_until = max(self._frozen_until, self._loop.now + seconds)
        self._fall_silent(seconds)
        for run in self.held_runs():
            run.may_time_out = True
        for each in (self, *self.runners):
            each.process.freeze()
        self._loop.call_later(seconds, self._thaw)

    def cut_off(self, seconds):
        self.link.cut_until = max(self.link.cut_until, self._loop.now + seconds)
        self._fall_silent(seconds + 2)  # the last call that it loses takes that long to fail

    def check_memory(self):
        if self._memory_share() <= 1:
            return
        self.fleet.note("out of memory", self)
        if self.fleet.scenario.kills_whole_container:
            self.pod.container_killed(is_oom=True)
        else:
            largest = max(self.runners, key=lambda each: sum(x.memory for x in each.calls()))
            largest.die("was killed by SIGKILL", is_oom=True)

    # Its supervisor's Meter.

    def memory(self):
        return round(self._memory_share() * _MEMORY_LIMIT), _MEMORY_LIMIT

    def resident_bytes(self):
        return {}

    def cpu_seconds(self):
        return 0

    def cores(self):
        return 1

    def _memory_share(self):
        return _IDLE_RUNNER_SHARE * len(self.runners) + sum(call.memory for call in self.calls())

    async def _supervise(self):
        try:
            is_clean = await self._supervisor.run()
        except Exception as error:
            self.fleet.fail("exception", f"the supervisor of {self} raised {error!r}", error)
        else:
            self.has_exited_cleanly = is_clean
            if not is_clean:
                self._strand_jobs(is_loss=True, is_evidence=False)
            self._silences.append((self._loop.now, math.inf))
            self.process.kill()
            self.pod.container_exited()

    def _launch(self):
        self.runners.append(runner := RunnerProcess(self))
        return runner

    def _backend(self, _servers, layout):
        return _Backend(self, layout)

    def _heard(self, message):
        self.cancellations.setdefault(json.loads(message)["runId"], self._loop.now)

    def _thaw(self):
        if self._loop.now >= self._frozen_until - 1e-6:
            for each in (self, *self.runners):
                each.process.thaw()

    def _fall_silent(self, seconds):
        """Its leases may run out: they had two thirds of their length left, or less in trouble."""
        now = self._loop.now
        is_second = any(now < until + 3 for _, until in (*self._silences, *self.fleet.outages))
        self._silences.append((now, now + seconds))
        if is_second or seconds > self.fleet.scenario.lease / 2:
            self.give_up(now + seconds)

    def give_up(self, until):
        self._given_up_until = max(self._given_up_until, until + 3)
        self.fleet.last_loss_at = max(self.fleet.last_loss_at, until)
        self._strand_jobs(is_loss=True, is_evidence=False)
        self._loop.call_later(0.1, self._share_jobs)  # with those of a claim that was on its way

    def _share_jobs(self):
        for run in self.held_runs():
            run.was_shared = True

    def _strand_jobs(self, **blame):
        self.fleet.last_loss_at = max(self.fleet.last_loss_at, self._loop.now)
        for run in self.held_runs():
            since, until, asker = run.deferral
            if not (self._loop.now < until and asker.could_tell_the_store(since)):
                self.fleet.engine.died_with(run, **blame)


class _Backend(MemoryBackend):
    def __init__(self, container, layout):
        super().__init__(container.fleet.store, layout, container.link)
        self._container = container

    def queue(self, queues, options):
        started_ms = self._container.fleet.wall_clock_ms()
        instance = pod_instance(self._container.pod.name)
        self._container._lease_prefix = f"{instance}:{started_ms}:".encode()
        return super().queue(queues, options)


class RunnerProcess:
    """Implements RunnerHandle."""

    pid = 0
    ran_out_of_memory = False
    last_stack = ""

    def __init__(self, container):
        self.container, self._fleet = container, container.fleet
        self._loop = self._fleet.loop
        self.process = Process(container.pod.skew)
        self.is_ready = False
        self.steps_begun = 0
        self._unread = []
        self._ended = self._loop.create_future()
        app = App([worker_for(self._fleet, self)], runner_options(container.settings))
        self._runner = Runner(app, self._report)
        self.process.spawn(self._serve())

    @property
    def is_worn_out(self):
        return self.steps_begun >= (self._fleet.scenario.max_steps_per_runner or math.inf)

    def calls(self):
        return [call for call in self._fleet.witness.calls if call.runner is self]

    async def run(self, on_reports):
        self._on_reports = on_reports
        return await self._ended

    def send(self, command):
        self.steps_begun += len(getattr(command, "jobs", ()))
        self._loop.call_soon(self._runner.handle, command, context=self.process.context)

    def unblock(self):
        """No step here blocks the loop, or can be interrupted on a thread."""

    def kill(self):
        if self.process.is_alive:
            for run in (run for call in self.calls() for run in call.runs):
                run.is_suspect = True  # it may be kept from the next step that has to be killed
            self._exit("was killed by SIGKILL")

    def die(self, how, *, is_oom=False, is_loss=False):
        if self.process.is_alive:
            self._fleet.note("a runner died in", self.container, how)
            for run in self.container.held_runs():
                run.is_suspect |= not run.calls  # it may have been on its way to this runner
            for run in (run for call in self.calls() for run in call.runs):
                self._fleet.engine.died_with(run, is_loss=is_loss, is_evidence=True)
            self._exit(how + " when the container ran out of memory (OOM)" * is_oom, is_oom)

    def end(self):
        self.process.kill()
        self.container.runners.remove(self)
        for call in self.calls():
            self._fleet.witness.ended(call)

    async def _serve(self):
        await asyncio.sleep(self._fleet.draw.uniform(0.1, 0.6))
        self.is_ready = True
        await self._runner.serve()
        if self.process.is_alive and not self._fleet.is_over:
            self._exit("exited with code 0")

    def _exit(self, how, is_oom=False):
        self.end()
        context = self.container.process.context
        self._loop.call_later(0.02, self._tell_the_end, how, is_oom, context=context)

    def _tell_the_end(self, how, is_oom):
        self.ran_out_of_memory = is_oom
        if not self._ended.done():
            self._ended.set_result(how)

    def _report(self, report):
        if self.process.is_alive:
            if not self._unread:
                self._loop.call_soon(self._read, context=self.container.process.context)
            self._unread.append(report)

    def _read(self):
        """As from a socket, a read may end between any two reports."""
        count = len(self._unread) if self._fleet.draw.random() < 0.7 else 1
        reports, self._unread = self._unread[:count], self._unread[count:]
        if self._unread:
            self._loop.call_soon(self._read)
        try:
            if not self._ended.done():
                self._on_reports(reports)
        except Exception as error:
            self._ended.set_exception(error)
