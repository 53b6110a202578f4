"""Checks that a step goes on from every save that the store has had time to get."""

import math
from dataclasses import dataclass

from tests.simulation.witness import NEWS_SECONDS


@dataclass(kw_only=True)
class _Save:
    units: int
    at: float
    call: object
    is_flushed: bool = False  # its call has returned or raised, in a pod that lived on


class Saves:
    """Of one run."""

    def __init__(self):
        self._saves = []
        self._counted_until = -math.inf  # the run's last death

    def saved(self, fleet, call, run, units):
        is_kept = run.is_awaited_from(call.container)
        self._saves.append(_Save(units=units if is_kept else 0, at=fleet.loop.now, call=call))

    def stopped(self, fleet, call):
        if self._saves and self._saves[-1].call is call and call in fleet.witness.calls:
            self._saves[-1].is_flushed = True

    def check_start(self, fleet, call, run, saved):
        units, owner = saved or (0, run.id)
        if owner != run.id:
            fleet.fail("wrong checkpoint", f"{call} was given that of {owner}")
        expected = max((each.units for each in self._stored(fleet)), default=0)
        if units < expected and not (run.was_shared or run.is_cancelled):
            fleet.fail("lost checkpoint", f"{call} began {run.id} at {units}, not at {expected}")

    def has_stored_progress(self, fleet):
        """Since this was last asked."""
        since, self._counted_until = self._counted_until, fleet.loop.now
        return any(each.units and each.at > since for each in self._stored(fleet))

    def _stored(self, fleet):
        for each in self._saves:
            container = each.call.container
            is_old = each.at + NEWS_SECONDS < fleet.loop.now
            has_drained = each.is_flushed and container.has_exited_cleanly
            if has_drained or (is_old and container.could_tell_the_store(each.at)):
                yield each
