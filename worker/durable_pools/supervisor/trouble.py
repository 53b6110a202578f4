"""What a worker's status says of its crashes and its suspects, for the operator. It is pure."""

import math
from collections.abc import Sequence

from durable_pools.supervisor import isolation
from durable_pools.supervisor.records import Isolation, Phase, RunnerState
from durable_pools.supervisor.states import JobStates
from durable_pools.wire.messages import Json

# Suspects go from pod to pod, so the operator's readings would miss them if they were shown only
# while they are here.
_SHOWN_SECONDS = 5
_MAX_COUNTED_CRASHES = 1000


class Trouble:
    def __init__(self) -> None:
        self.crashes = 0
        self.causes: set[object] = set()  # of the crashes since a step last ended
        self._last_crash = ""
        self._is_isolating = False
        self._groups = 0
        self._groups_at = -math.inf

    def crashed(self, runner: RunnerState, how: str) -> None:
        """The crashes that it takes to find one bad input, or that the input causes, count once.

        Otherwise it would look as if the app could not run at all.
        """
        self.crashes += 1
        self._last_crash = how
        heads = [entry.head for entry in runner.jobs.values()]
        if len(self.causes) >= _MAX_COUNTED_CRASHES:
            return
        if len(heads) == 1 and heads[0]:
            self.causes.add(heads[0].run_id)
        elif not runner.isolation:
            self.causes.add(self.crashes)

    def observe(self, states: JobStates, runners: Sequence[RunnerState], now: float) -> None:
        serving = [each for each in runners if each.phase is not Phase.RETIRED]
        is_held = bool(serving) and all(each.isolation is Isolation.RUNNER for each in serving)
        suspects = [each for each in states.set_aside if now >= each.resume_at]
        makes_room = isolation.makes_room(states, isolation.waiting_for_pod(states, now), now)
        self._is_isolating = is_held or makes_room or isolation.is_taken(states)
        if suspects or now - self._groups_at >= _SHOWN_SECONDS:
            self._groups = isolation.pods_needed(suspects) - makes_room
            self._groups_at = now

    def status(self) -> Json:
        status: Json = {}
        if self.causes:
            status |= {"crashesInARow": len(self.causes), "lastCrash": self._last_crash}
        if self._is_isolating:
            status["isolating"] = True
        if self._groups:
            status["suspectGroups"] = self._groups
        return status
