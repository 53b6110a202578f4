"""How many slots one step name needs, so that 95% of its steps start within the target."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from durable_operator.scaling.load import Load
from durable_operator.scaling.signals import QueueSignals

_TAIL = 3  # ln 20: with this many spare service times in each target wait, 5% of steps are late
_ALLOWANCE = 0.5  # of the target wait, for which a backlog may last once new pods are there
_BEYOND = 0.5  # or of the start-up time, when that is longer and the target is lost anyway
_SURGE = 2  # a rate above the usual may be the start of one this many times as far above it
_SWING = 2  # at full caution, be ready for this many times the arrival rate's spread

_LATE_BUDGET = 0.025
_FULL_CAUTION = 0.02  # of recent steps, late beyond the budget
_RECORD = 1200  # seconds


@dataclass(frozen=True, slots=True)
class Record:
    """How well the target has been met. Bursts that outrun new pods show here, and only here."""

    started: float = 0
    overdrawn: float = 0

    def after(self, started: int, late: float, elapsed: float) -> "Record":
        total = self.started * math.exp(-elapsed / _RECORD) + started
        overdrawn = self.overdrawn + late - _LATE_BUDGET * started
        return Record(total, min(max(overdrawn, 0), 2 * _FULL_CAUTION * total))

    @property
    def caution(self) -> float:
        """From 0 to 1."""
        return min(self.overdrawn / (_FULL_CAUTION * self.started), 1) if self.overdrawn else 0


class Outlook(NamedTuple):
    target: float
    startup: float
    slots: float  # what our pods offer over the next start-up time, on average
    caution: float


class Demand(NamedTuple):
    slots: float
    why: str  # completes "... needs N pods: "
    service: float | None


def demand(queue: QueueSignals, load: Load, outlook: Outlook) -> Demand:
    waiting = 0 if queue.paused else queue.waiting + queue.upcoming
    service = load.service(queue)
    jobs = f"{waiting} waiting and {queue.active} running"
    if service is None or queue.paused:
        return Demand(queue.active + waiting, jobs, None)

    foreign = max(load.foreign, queue.foreign if waiting else 0)
    running = queue.active + foreign
    steady = _steady(load.rate, service, running, outlook)
    reserve = 0.0
    if outlook.caution:
        rate = load.high_rate(_SWING * outlook.caution) * min(2 * outlook.caution, 1)
        reserve = _steady(rate, service, running, outlook)

    # Each slot takes one job at once, and more as it finishes them within the allowance.
    allowance = max(_ALLOWANCE * outlook.target, _BEYOND * outlook.startup)
    served = (outlook.slots + foreign) * outlook.startup / service
    left = max(running + waiting + load.rate * outlook.startup - served, 0)
    # When a new pod comes too late for whoever finds no slot, room is made for the next ones too.
    hurry = min(max(2 * outlook.startup / outlook.target - 1, 0), 1)
    surge = max(load.rate - load.high_rate(0), 0)
    backlog = (left + _SURGE * hurry * surge * allowance) / (1 + allowance / service)

    pace = f"{load.rate:.3g} arriving a second, {service:.3g}s each"
    slots, why = max(
        (steady, pace),
        (reserve, f"{pace}, with a reserve because bursts have made steps late"),
        (backlog if waiting else 0, f"{jobs}, {pace}"),
    )
    return Demand(max(slots - foreign, 0), why, service)


def _steady(rate: float, service: float, running: float, outlook: Outlook) -> float:
    """The slots that will be busy by the time new pods could matter, and headroom for chance."""
    staying = math.exp(-(outlook.startup + outlook.target) / service)
    new = rate * service * (1 - staying)
    return running * staying + new + min(_TAIL * service / outlook.target, 2 * math.sqrt(new))
