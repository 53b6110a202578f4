"""Looks at the fleet once a second, for jobs that wait when they should not."""

import math

_IDLE_SECONDS = 8  # for which a slot may idle while a job that could use it waits
_TURN_SECONDS = 5  # after which a job that could start should not be overtaken any more
_SCALING_SECONDS = 20  # for which jobs may be overdue while the pool could grow, and does not
_STOP_SECONDS = 35  # after its timeout, by which a step's code has stopped
_PATIENCE_SECONDS = 25  # after which a pod may stop working, to make room for a suspect
TARGET_WAIT = 2


class Monitor:
    def __init__(self, fleet):
        self._fleet, self._scenario = fleet, fleet.scenario
        self._idle_since = {}  # by run
        self._could_grow_since = math.inf

    def look(self):
        fleet = self._fleet
        now = fleet.loop.now
        self._check_timeouts(now)
        waiting = [run for run in fleet.engine.open.values() if self._is_waiting(run, now)]
        innocent = [run for run in waiting if not run.is_suspect]
        has_slot = {step: self._has_slot(step, now) for step in {x.input.step for x in innocent}}
        idle = (run for run in innocent if has_slot[run.input.step])
        self._idle_since = {run: self._idle_since.get(run, now) for run in idle}
        for run, since in self._idle_since.items():
            if now - since > _IDLE_SECONDS:
                fleet.fail("idle slot", f"{run.id} has waited beside a free slot since {since:.1f}")
        self._check_turns(innocent, now)
        if self._scenario.has_operator:
            self._check_scaling(waiting, now)

    def _is_waiting(self, run, now):
        """A job that is paused or out of reach is not waiting, and its wait starts again."""
        fleet = self._fleet
        if run.calls or now < run.ready_at:
            return False
        is_stranded = run.job.id in fleet.backlog_of(run.input.step).active and not any(
            run.is_held_by(each) and each.is_reachable for each in fleet.cluster.containers()
        )
        is_paused = any(map(fleet.witness.is_paused, run.input.step.limits))
        if is_stranded or is_paused or now < fleet.network.troubled_until + 3:
            run.ready_at = now
        return run.ready_at < now

    def _has_slot(self, step, now):
        fleet = self._fleet
        # What a lost pod held of a limit comes back only when its permits have run out.
        is_recovering = now < fleet.last_loss_at + 2 * self._scenario.lease + 5
        if step.limits and (is_recovering or not all(map(fleet.witness.has_room, step.limits))):
            return False
        return any(self._has_slot_in(each, step, now) for each in fleet.cluster.containers())

    def _has_slot_in(self, container, step, now):
        scenario = self._scenario
        calls = container.calls()
        if not container.is_serving or container.pod.candidate:
            return False
        if self._fleet.witness.keeps_failing(container, step) and self._scenario.is_guarded:
            return False  # On probation, the worker then slows down.
        if any(run.is_suspect for call in calls for run in call.runs):
            return False
        suspects = (run for run in self._fleet.engine.open.values() if run.is_suspect)
        if any(x.is_held_by(container) and now > x.input.at + _PATIENCE_SECONDS for x in suspects):
            return False
        if scenario.concurrency == "adaptive":
            return not calls
        has_room = len(calls) < (scenario.pod_cap or math.inf)
        return has_room and sum(call.step is step for call in calls) < scenario.concurrency

    def _check_turns(self, waiting, now):
        late = {}  # the first of each line. Under `fair_by`, each key has a line of its own.
        for run in waiting:
            if now > run.ready_at + _TURN_SECONDS:
                late.setdefault(_line_of(run), run)
        for line, run in late.items():
            overtakers = sum(
                run.ready_at + _TURN_SECONDS < other.first_began_at <= now
                and other.job.enqueued_ms >= run.job.enqueued_ms
                and int(other.job.id) > int(run.job.id)
                and _line_of(other) == line
                for other in self._fleet.engine.runs
            )
            if overtakers > 6 + run.input.step.batch_size:
                self._fleet.fail(
                    "overtaken", f"{overtakers} later jobs began while {run.id} waited"
                )

    def _check_scaling(self, waiting, now):
        cluster = self._fleet.cluster
        is_overdue = any(
            now > x.ready_at + TARGET_WAIT and not x.input.step.limits for x in waiting
        )
        has_spare = any(each.is_spare for each in cluster.pods if not each.candidate)
        if not is_overdue or has_spare or cluster.replicas >= self._scenario.max_replicas:
            self._could_grow_since = math.inf
        self._could_grow_since = min(self._could_grow_since, now)
        if now - self._could_grow_since > _SCALING_SECONDS:
            self._fleet.fail("not scaling", f"jobs are overdue: {self._fleet.operator.why}")

    def _check_timeouts(self, now):
        for call in self._fleet.witness.calls:
            is_late = now > call.began_at + (call.step.timeout or math.inf) + _STOP_SECONDS
            if is_late and not call.container.was_frozen_since(call.began_at):
                self._fleet.fail("never stopped", f"{call} is long past its timeout")


def _line_of(run):
    return run.input.step.name, run.input.key if run.input.step.is_fair else None
