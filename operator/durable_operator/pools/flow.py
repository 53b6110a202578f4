"""A pool's limits and batch sizes.

Only a pod knows what its code declares. What the pods last said is kept in the pool's status, so
that a pool which wakes from zero asks for no pods that a limit would leave idle.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from durable_operator.api.limits import LimitStatus
from durable_operator.api.pool import PoolSpec
from durable_operator.model.identity import Access
from durable_operator.model.objects import Json
from durable_operator.model.problems import Problem
from durable_operator.pools.fleet import Member
from durable_operator.pools.observation import Observation
from durable_operator.scaling.signals import Ceiling, PodState, QueueSignals
from durable_pools.queues.readings import LimitReading
from durable_pools.wire.limits import MAX_LIMITS, Limit, LimitOverride, parse_rate
from durable_pools.wire.status import Feature

_MOST_KEPT = 2 * MAX_LIMITS
# Seconds.
_DELIVERY = 15  # in which working pods should have heard of a change to spec.limits
_LONG_PAUSE = 10  # a shorter one would be over before any pod could go and come back
_SOONEST_SPENT = 60  # an allowance that has been saved up is not worth pods to spend any sooner


@dataclass(frozen=True, slots=True)
class Flow:
    limits: tuple[
        LimitOverride, ...
    ] = ()  # in force, each with all of the pool's steps that have it
    batch_sizes: Mapping[str, int] = field(default_factory=dict)  # by step
    ignored: Problem | None = None  # why some of spec.limits has no effect
    unheard_since: float | None = None

    @classmethod
    def from_status(cls, status: Json) -> "Flow":
        queues = status.get("queues", ())
        sizes = {each["name"]: max(each["batchSize"], 1) for each in queues if "batchSize" in each}
        return cls(_readable(status.get("limits", ())), sizes)

    def after(self, spec: PoolSpec, fleet: Sequence[Member], now: float) -> "Flow":
        asked, names = overrides(spec), {*(spec.steps or ()), *(spec.workflows or ())}
        working = [m for m in fleet if m.state is PodState.WORKING and m.heartbeats]
        if not working:
            problem = _mistake(spec, asked)
            if self.ignored and self.ignored.reason == "ImageTooOld" and asked:
                return replace(self, ignored=problem or self.ignored)
            return Flow(_overridden(self.limits, asked, names), self.batch_sizes, problem)
        newest = working[-1]
        limits = _reported(newest)
        sizes = {name: b.batch_size for name, b in newest.heartbeats.items() if b.batch_size > 1}
        is_heard = limits == _overridden(limits, asked, newest.heartbeats.keys())
        since = None if is_heard else self.unheard_since or now
        problem = _mistake(spec, asked) or _too_old(asked, working)
        if since is not None and now - since > _DELIVERY:
            problem = problem or _NOT_DELIVERED
        return Flow(limits, sizes, problem or _unused(asked, limits), since)

    def applied_to(self, queue: QueueSignals, access: Access, seen: Observation) -> QueueSignals:
        layout, ceilings = access.layout, list[Ceiling]()
        for limit in self.limits:
            if queue.name in limit.steps:
                reading = seen.limits.get(limit.name, LimitReading())
                keys = map(layout.task_queue, layout.tokens(queue.name))
                ceilings += _ceilings(limit, reading, not reading.holding_back.isdisjoint(keys))
        size = self.batch_sizes.get(queue.name, 1)
        return replace(queue, batch_size=size, ceilings=tuple(ceilings))

    def to_status(self, seen: Observation | None) -> list[LimitStatus]:
        statuses = []
        for limit in self.limits:
            use: Json = {}
            if (reading := seen and seen.limits.get(limit.name)) and not reading.error:
                use = {"running": reading.running, "used": reading.used if limit.rate else None}
                use["paused"] = bool(reading.paused_ms) or None
            values: Json = {"concurrency": limit.concurrency, "rate": limit.rate}
            statuses.append(LimitStatus(name=limit.name, steps=list(limit.steps), **values, **use))
        return statuses


def overrides(spec: PoolSpec) -> tuple[LimitOverride, ...]:
    return _readable(each.to_manifest() for each in spec.limits or ())


def _readable(entries: Iterable[Json]) -> tuple[LimitOverride, ...]:
    limits = []
    for each in entries:
        values = {part: each.get(part) for part in ("concurrency", "rate")}
        with suppress(ValueError):  # `_mistake` reports it
            limits.append(LimitOverride(each["name"], steps=tuple(each.get("steps", ())), **values))
    return tuple(limits)


def _reported(member: Member) -> tuple[LimitOverride, ...]:
    values: dict[str, Limit] = {}
    steps: dict[str, list[str]] = {}
    for step, beat in sorted(member.heartbeats.items()):
        for limit in beat.limits:
            values[limit.name] = limit
            steps.setdefault(limit.name, []).append(step)
    return tuple(
        LimitOverride(name, concurrency=each.concurrency, rate=each.rate, steps=tuple(steps[name]))
        for name, each in sorted(values.items())[:_MOST_KEPT]
    )


def _overridden(
    known: Sequence[LimitOverride], asked: Sequence[LimitOverride], names: Iterable[str]
) -> tuple[LimitOverride, ...]:
    """What a pod that had the `known` limits would have, once it had heard what is `asked`."""
    limits = {each.name: each for each in known}
    for new in asked:
        old = limits.get(new.name, new)
        values = {"concurrency": new.concurrency or old.concurrency, "rate": new.rate or old.rate}
        limits[new.name] = replace(new, steps=old.steps + new.steps, **values)  # type: ignore[arg-type]
    served = set(names)
    kept = (replace(x, steps=tuple(sorted(served & {*x.steps}))) for _, x in sorted(limits.items()))
    return tuple(each for each in kept if each.steps)[:_MOST_KEPT]


def _ceilings(limit: Limit, reading: LimitReading, is_holding: bool) -> Iterator[Ceiling]:
    if reading.paused_ms > 1000 * _LONG_PAUSE:
        yield Ceiling(f"the limit {limit.name} is paused by a RetryAfter", 0, None, is_holding)
    if limit.concurrency:
        why = f"the limit {limit.name} allows {limit.concurrency} at once"
        yield Ceiling(why, max(limit.concurrency - reading.running, 0), None, is_holding)
    if limit.rate:
        allowance, period = parse_rate(limit.rate)
        room = max(allowance - reading.used, 0) / reading.cost
        pace = max(allowance / reading.cost / period, room / _SOONEST_SPENT)
        yield Ceiling(f"the limit {limit.name} allows {limit.rate}", room, pace, is_holding)


_NOT_DELIVERED = Problem(
    "NotDelivered",
    "The pods have not heard of the latest spec.limits. Check that the operator's login may "
    "write the pool's directives, and read the operator's log.",
)


def _mistake(spec: PoolSpec, asked: Sequence[LimitOverride]) -> Problem | None:
    names = {*(spec.steps or ()), *(spec.workflows or ())}
    for n, each in enumerate(spec.limits or ()):
        if not any(each.name == known.name for known in asked):
            why = "has a character that the operator does not know to be printable. Use another."
            return Problem("InvalidName", f"spec.limits[{n}].name {why}")
        if unknown := sorted({*(each.steps or ())} - names):
            why = f"has {unknown[0]}, which is not in spec.steps. Mend its spelling."
            return Problem("UnknownStep", f"spec.limits[{n}].steps {why}")
    return None


def _too_old(asked: Sequence[LimitOverride], working: Sequence[Member]) -> Problem | None:
    if asked and any(m.latest and Feature.LIMITS not in m.latest.features for m in working):
        why = "The image's durable-pools is too old to obey spec.limits. Build it with a newer one."
        return Problem("ImageTooOld", why)
    return None


def _unused(asked: Sequence[LimitOverride], limits: Sequence[LimitOverride]) -> Problem | None:
    for each in asked:
        if not each.steps and not any(each.name == known.name for known in limits):
            why = "Mend its name to match the code's, or list its steps."
            return Problem("UnknownLimit", f"No step of the pool has the limit {each.name}. {why}")
    return None
