"""What one step name's counters say of its arrival rate and its service time.

Each is averaged over several spans at once. The longest is the most precise, and a shorter one
overrules it only by as much as chance cannot explain. So steady traffic gives a steady figure,
and a change shows within seconds.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from durable_operator.scaling.signals import QueueSignals

_SPANS = (300, 60, 15, 3)  # seconds
_LATELY = 2  # the index of the span that stands for "just now"
_SIGMAS = 3
_SAMPLE = 0.9  # seconds; signals that come sooner are added to the next
_SWINGS = 600  # seconds over which the arrival rate's spread is measured


class Flow(NamedTuple):
    """Totals over some time."""

    seconds: float = 0
    arrived: float = 0
    finished: float = 0
    run_time: float = 0
    busy_time: float = 0
    foreign_time: float = 0

    def plus(self, other: "Flow", fade: float = 1) -> "Flow":
        return Flow(*[mine * fade + theirs for mine, theirs in zip(self, other, strict=True)])


@dataclass(frozen=True, slots=True)
class Load:
    at: float
    spans: tuple[Flow, ...] = (Flow(),) * len(_SPANS)
    unsampled: Flow = Flow()  # noqa: RUF009
    last_rate: float = 0
    rate: float = 0  # arrivals a second, batches apart
    usual_service: float | None = None
    silent_for: float = 0  # with steps in flight, and none finishing
    moments: tuple[float, float, float] = (0, 0, 0)  # weight, rate and rate squared

    def after(self, queue: QueueSignals, now: float) -> "Load":
        elapsed = max(now - self.at, 0)
        flow = (queue.arrived, queue.finished, queue.run_time, queue.busy_time)
        new = self.unsampled.plus(Flow(elapsed, *flow, queue.foreign * min(elapsed, 1)))
        silent_for = self.silent_for + min(elapsed, 2) if queue.active and not queue.finished else 0
        if new.seconds < _SAMPLE:
            kept = (self.last_rate, self.rate, self.usual_service, silent_for, self.moments)
            return Load(now, self.spans, new, *kept)

        # Nothing is read while a pool rests, so what comes after a gap came at its very end.
        gap = new.seconds - 1 if new.seconds > 2 else 0
        seconds = new.seconds - gap
        # A lone spike is a batch: it is backlog, and says nothing of what will arrive next.
        usual = (0 if gap else max(self.rate, 2 * self.last_rate)) * seconds
        arrived = min(new.arrived, usual + _SIGMAS * math.sqrt(usual + 1))
        sample = Flow(seconds, arrived, *new[2:])
        spans = tuple(
            _rested(past, gap, span).plus(sample, math.exp(-seconds / span))
            for past, span in zip(self.spans, _SPANS, strict=True)
        )
        fade, brief = math.exp(-new.seconds / _SWINGS), spans[-1].arrived / spans[-1].seconds
        weight, first, second = (each * fade for each in self.moments)
        weight += _SWINGS * (1 - fade)
        moments = (weight, first + brief * seconds, second + brief**2 * seconds)
        service = _service(spans) if new.finished else self.usual_service
        return Load(
            now, spans, Flow(), new.arrived / seconds, _rate(spans), service, silent_for, moments
        )

    def service(self, queue: QueueSignals) -> float | None:
        """None when nothing has finished that is like the steps in hand."""
        usual = self.usual_service
        if usual is None or self.silent_for > _SIGMAS * usual + 2:
            return None
        # The quick steps finish first, so those still running must have their say.
        lately = self.spans[_LATELY]
        at_least = lately.busy_time / (math.sqrt(lately.finished) + 1) ** 2
        return max(usual, min(2 * queue.age, at_least), 0.001)

    @property
    def foreign(self) -> float:
        """The slots that other fleets have kept busy."""
        lately = self.spans[_LATELY]
        return lately.foreign_time / lately.seconds if lately.seconds else 0

    def high_rate(self, sigmas: float) -> float:
        """The mean arrival rate, plus so many times its spread."""
        weight, first, second = self.moments
        if not weight:
            return 0
        mean = first / weight
        return mean + sigmas * math.sqrt(max(second / weight - mean**2, 0))


def _rested(flow: Flow, gap: float, span: float) -> Flow:
    if not gap:
        return flow
    fade = math.exp(-gap / span)
    return flow.plus(Flow(span * (1 - fade)), fade)


def _rate(spans: tuple[Flow, ...]) -> float:
    rate = spans[0].arrived / spans[0].seconds
    for flow in spans[1:]:
        # A fading count has half the variance of a plain one.
        doubt = _SIGMAS * math.sqrt((flow.arrived + 1) / 2)
        low, high = flow.arrived - doubt, flow.arrived + doubt
        rate = min(max(rate, low / flow.seconds), high / flow.seconds)
    return rate


def _service(spans: tuple[Flow, ...]) -> float:
    service = spans[0].run_time / spans[0].finished
    for flow in spans[1:]:
        mean, doubt = flow.run_time / flow.finished, 1 + _SIGMAS / math.sqrt(2 * flow.finished)
        service = min(max(service, mean / doubt), mean * doubt)
    return service
