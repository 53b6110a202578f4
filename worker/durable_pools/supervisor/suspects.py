"""The part of the job table that acts on blame.py's and isolation.py's answers."""

import math
from dataclasses import replace

from durable_pools.supervisor import blame, isolation
from durable_pools.supervisor.records import Entry, Isolation
from durable_pools.supervisor.states import RUNNING, WAITING
from durable_pools.supervisor.transitions import MAX_DUE_SECONDS, MAX_WAIT_SECONDS, Transitions
from durable_pools.wire.notes import Note

_DOUBT_SECONDS = 10  # for which suspects with nothing but stalls against them keep a pod
# For how long a pod leaves a queue to others, each time that it passes its jobs over. That may go
# on for long, so most are short. The long one lets in an idle pod that only polls.
_PASS_OVER_SECONDS = (0.25, 0.25, 1)

_TOO_LARGE = (
    "it ran out of memory (OOM), alone in its pod: raise the pool's "
    "worker.resources.limits.memory, or make its input smaller"
)
_LAST_OUT_OF_MEMORY = "its container ran out of memory (OOM)"


class SuspectHandling(Transitions):
    def _read_history(self, entry: Entry, now: float) -> bool:
        """For a job that has been through something. Returns whether it is still to be run here."""
        job, rules = entry.job, self._rules
        stored = Note.from_wire(job.note)
        note, is_too_large = blame.after_claim(stored, job.stalls, rules.max_stalls)
        job.stalls = note.stalls
        if job.note or job.doomed or blame.is_suspect(note, rules.max_stalls):
            entry.note = note
        if is_too_large:
            reason = _TOO_LARGE
        elif job.doomed not in (None, rules.stalled_too_often):
            reason = job.doomed
        elif job.stalls > rules.max_stalls:
            causes = [_LAST_OUT_OF_MEMORY] if stored.killed_among else []
            reason = ": ".join([rules.stalled_too_often, *causes])
        elif job.doomed:  # wrongly. It may have come from a sweep, with no slot and no permits.
            self._hand_back([entry], now)
            return False
        else:
            if blame.is_suspect(note, rules.max_stalls):
                entry.isolation = Isolation.POD
            entry.resume_at = self._own_time(note.resume_ms) if note.resume_ms else 0
            return True
        job.doomed = reason
        self._give_up(entry, reason, now, retryable=not is_too_large)
        return False

    def _blame(
        self, entry: Entry, among: int, how: str, now: float, is_out_of_memory: bool
    ) -> bool:
        """Returns whether the job is to run again."""
        job = entry.job
        if among == 1 and entry.isolation is Isolation.RUNNER and not job.stalls:
            self._clear_other_suspects(now)
        before = replace(entry.note, stalls=job.stalls)
        entry.note, is_too_large = blame.after_death(
            before, among, is_out_of_memory=is_out_of_memory
        )
        job.stalls = entry.note.stalls
        if is_too_large:
            self._give_up(entry, _TOO_LARGE, now, retryable=False)
        elif job.stalls > self._rules.max_stalls:
            self._give_up(entry, f"{self._rules.stalled_too_often}: its runner {how}", now)
        elif is_out_of_memory:  # all of a pod's runners share its memory
            entry.isolation = Isolation.POD
        elif among == 1 or job.note:
            self._annotate(entry)
        return entry.state is RUNNING

    def _clear_other_suspects(self, now: float) -> None:
        """The cause of an earlier crash has been found, so the rest may run with other jobs."""
        for other in (*self.states.waiting, *self.states.deferred.values()):
            if other.isolation is Isolation.RUNNER and not other.job.stalls:
                other.isolation = Isolation.NONE
                other.note = replace(other.note, group=0)
                if other.state is WAITING and not other.name.batching:
                    other.deadline = now + MAX_WAIT_SECONDS

    def _pass_over(self, now: float) -> None:
        """Hands back the deferred jobs that could run, but have found no room here."""
        if not (late := [each for each in self.states.deferred.values() if now >= each.deadline]):
            return
        suspects = isolation.waiting_for_pod(self.states, now)
        awaited = (
            isolation.next_group(suspects)
            if isolation.makes_room(self.states, suspects, now)
            else ()
        )
        passed = []
        for entry in sorted(late, key=lambda each: each.order):
            # A job that waits for a permit would wait in any pod. But a suspect must not keep its
            # pod empty meanwhile.
            is_refused = (
                now - self.leases.permits.refused_at.get(entry.job.queue, -math.inf)
                < MAX_DUE_SECONDS
            )
            if entry.isolation is Isolation.POD or entry.is_for_another_pod:
                stays = entry in awaited and bool(self.states.in_flight or not is_refused)
            else:
                stays = is_refused
            if stays:
                entry.deadline = now + MAX_DUE_SECONDS
            else:
                passed.append(entry)
        for queue in {each.job.queue for each in passed}:
            seconds = _PASS_OVER_SECONDS[self._pass_overs[queue] % len(_PASS_OVER_SECONDS)]
            self.left_until[queue] = now + seconds
            self._pass_overs[queue] += 1
        self._hand_back(passed, now)

    def _end_doubt(self, now: float) -> None:
        """A job that has only been unlucky must not keep other work from a pod for hours."""
        group = list(self.states.in_flight)
        runner = group[0].runner
        if runner is None or now - runner.isolated_at < _DOUBT_SECONDS:
            return
        if all(blame.is_only_doubted(each.note, self._rules.max_stalls) for each in group):
            runner.isolation = Isolation.NONE
            for entry in group:
                entry.isolation = Isolation.NONE
