"""The engine: it queues each step once for each attempt, and checks how each run ends."""

import json
import math
from collections import Counter

from durable_pools.wire.payloads import dumps
from tests.simulation.saves import Saves
from tests.simulation.scenario import BAD

_DEFAULT_MAX_STALLS = 3  # as the manual has it


class Run:
    def __init__(self, number, drawn):
        self.number, self.id, self.input = number, f"r{number}", drawn
        self.output = f"output of {self.id}"
        self.waits = list(drawn.waits)
        self.saves = Saves()
        self.attempt = 0
        self.job = None  # in the store, for the latest attempt
        self.result = None
        self.calls = []  # those that are running
        self.first_began_at = math.inf
        self.ready_at = math.inf  # since when nothing has kept it from starting
        self.deferral = 0, 0, None  # when it last raised RetryAfter, until when, and where
        # What has happened to it, as far as that excuses anything.
        self.deaths = 0  # of the pods and runners that had it
        self.losses = 0  # those of them that no step caused
        self.is_suspect = self.is_cancelled = self.may_fail = self.may_time_out = False
        self.met_the_bad_release = False
        self.was_shared = False  # its pod was taken for dead, so two pods may have run it at once

    def is_held_by(self, container):
        return self.job.lease.startswith(container.lease_prefix)

    def is_awaited_from(self, container):
        """Whether what its call there returns or raises still matters."""
        return self.is_held_by(container) and not (self.is_cancelled or self.was_shared)


class Engine:
    def __init__(self, fleet):
        self._fleet = fleet
        self.runs = []
        self.harmed = Counter()  # by step: the runs whose first attempt a bad release has failed
        self.open = {}  # by id: the runs that have not ended
        max_stalls = fleet.scenario.max_stalls
        self._max_stalls = _DEFAULT_MAX_STALLS if max_stalls is None else max_stalls

    def start(self, drawn):
        self.runs.append(run := Run(len(self.runs), drawn))
        self.open[run.id] = run
        self._dispatch(run)
        return run

    def cancel(self, run):
        self._fleet.note("cancelled", run.id)
        run.is_cancelled = True
        message = dumps({"kind": "cancel", "runId": run.id})
        self._fleet.store.publish(self._fleet.layout.control_channel, message)

    def died_with(self, run, *, is_loss, is_evidence):
        if run.saves.has_stored_progress(self._fleet):
            run.deaths = 0
        run.deaths += 1
        run.losses += is_loss
        run.is_suspect |= is_evidence or run.deaths >= min(2, self._max_stalls)

    def receive(self, payload):
        result = json.loads(payload)
        error = result.get("error", {})
        self._fleet.note("result", result["runId"], error.get("message", ""))
        if (run := self.open.get(result["runId"])) is None:
            return self._fleet.fail("second result", f"{result['runId']} has had one already")
        if error.get("code") == "timeout" and not run.was_shared and run.calls:
            self._fleet.fail("still running", f"{run.id} has failed while {run.calls[0]} runs")
        if error.get("message") == "a bad release" and run.attempt == 1:
            self.harmed[run.input.step.name] += 1
        if error and not self._is_excused(run, error):
            self._fleet.fail("innocent failed", f"{run.id} failed: {error['message']}")
        if not error and (result["output"] != run.output or run.input.quirk in BAD):
            self._fleet.fail("wrong output", f"{run.id} gave {result['output']!r}")
        if run.input.quirk == "greedy" and error:
            self._check_greedy(run, error)
        may_retry = error and error.get("retryable") is not False and not run.is_cancelled
        if may_retry and run.attempt < self._fleet.scenario.attempts:
            return self._dispatch(run)
        run.result = result
        del self.open[run.id]
        return None

    def _dispatch(self, run):
        run.attempt += 1
        run.ready_at, run.deferral = self._fleet.loop.now, (0, 0, None)
        run.first_began_at = math.inf
        step = run.input.step
        task = {"runId": run.id, "seq": 0, "stepId": f"{run.id}:0", "name": step.name}
        task |= {"input": {"n": run.number, "key": run.input.key}, "attempt": run.attempt}
        run.job = self._fleet.store.add(self._fleet.queue_of(step), dumps(task))

    def _is_excused(self, run, error):
        quirk, message = run.input.quirk, error["message"]
        if error.get("code") == "cancelled":
            return run.is_cancelled
        if error.get("code") == "timeout":
            return quirk in ("hangs", "ignores_timeout") or run.may_time_out
        if "alone in its pod" in message:
            return quirk == "greedy"
        if "stalled" in message:
            is_unlucky = run.deaths > self._max_stalls and (run.losses or not self._max_stalls)
            return quirk in ("crashes", "greedy") or is_unlucky
        if "bad release" in message:
            return run.met_the_bad_release
        return (quirk == "raises" and "bad input" in message) or (
            run.may_fail and "down" in message
        )

    def _check_greedy(self, run, error):
        """Once its kills have been seen for what they are, it is not given another attempt."""
        fleet = self._fleet
        is_seen = fleet.scenario.has_operator or not fleet.scenario.kills_whole_container
        is_plain = is_seen and self._max_stalls >= 2 and not fleet.scenario.faults
        if is_plain and ("memory" not in error["message"] or error["retryable"]):
            fleet.fail("unexplained", f"{run.id} needs too much memory, and failed with {error}")
