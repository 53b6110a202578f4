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
from durable_operator.reasons import Reason
from durable_operator.scaling.signals import Ceiling, PodState, QueueSignals
from durable_pools.queues.readings import LimitReading
from durable_pools.wire.limits import MAX_LIMITS, Limit, LimitOverride, parse_rate
from durable_pools.wire.status import Feature

_MAX_KEPT_LIMITS = 2 * MAX_LIMITS
_DELIVERY_SECONDS = 15  # in which working pods should have received a change to spec.limits
# Pods are removed only for a longer pause. A shorter one would end before they could come back.
_LONG_PAUSE_SECONDS = 10
# The unused part of a rate could all be spent at once, but that would take many pods for a
# moment. The pool is sized to spend it over this long.
_BURST_SPREAD_SECONDS = 60


@dataclass(frozen=True, slots=True, kw_only=True)
class FlowControl:
    # The limits that the pods obey, each with all of the pool's steps that have it.
    limits: tuple[LimitOverride, ...] = ()
    batch_sizes: Mapping[str, int] = field(default_factory=dict)  # by step
    ignored: Problem | None = None  # why some of spec.limits has no effect
    undelivered_since: float | None = None

    @classmethod
    def from_status(cls, status: Json) -> "FlowControl":
        queues = status.get("queues", ())
        sizes = {each["name"]: max(each["batchSize"], 1) for each in queues if "batchSize" in each}
        return cls(limits=_parsed(status.get("limits", ())), batch_sizes=sizes)

    def after(self, spec: PoolSpec, fleet: Sequence[Member], now: float) -> "FlowControl":
        asked = overrides(spec)
        names = {*(spec.steps or ()), *(spec.workflows or ())}
        working = [m for m in fleet if m.state is PodState.WORKING and m.heartbeats]
        if not working:
            problem = _invalid_entry(spec, asked)
            if self.ignored and self.ignored.reason is Reason.IMAGE_TOO_OLD and asked:
                # Only a pod can show that the image has changed, so this stands until one runs.
                return replace(self, ignored=problem or self.ignored)
            return FlowControl(
                limits=_overridden(self.limits, asked, names),
                batch_sizes=self.batch_sizes,
                ignored=problem,
            )
        newest = working[-1]
        limits = _reported(newest)
        sizes = {name: b.batch_size for name, b in newest.heartbeats.items() if b.batch_size > 1}
        is_delivered = limits == _overridden(limits, asked, newest.heartbeats.keys())
        since = None if is_delivered else self.undelivered_since or now
        problem = _invalid_entry(spec, asked) or _too_old(asked, working)
        if since is not None and now - since > _DELIVERY_SECONDS:
            problem = problem or _NOT_DELIVERED
        return FlowControl(
            limits=limits,
            batch_sizes=sizes,
            ignored=problem or _unused(asked, limits),
            undelivered_since=since,
        )

    def applied_to(
        self, queue: QueueSignals, access: Access, observation: Observation
    ) -> QueueSignals:
        if not (self.limits or self.batch_sizes):
            return queue
        layout = access.layout
        ceilings: list[Ceiling] = []
        for limit in self.limits:
            if queue.name in limit.steps:
                reading = observation.limits.get(limit.name, LimitReading())
                keys = map(layout.task_queue, layout.groups(queue.name))
                ceilings += _ceilings(limit, reading, not reading.holding_back.isdisjoint(keys))
        size = self.batch_sizes.get(queue.name, 1)
        return replace(queue, batch_size=size, ceilings=tuple(ceilings))

    def to_status(self, observation: Observation | None) -> list[LimitStatus]:
        statuses = []
        for limit in self.limits:
            use: Json = {}
            if (
                reading := observation and observation.limits.get(limit.name)
            ) and not reading.error:
                use = {"running": reading.running, "used": reading.used if limit.rate else None}
                use["paused"] = bool(reading.paused_ms) or None
            values: Json = {"concurrency": limit.concurrency, "rate": limit.rate}
            statuses.append(LimitStatus(name=limit.name, steps=list(limit.steps), **values, **use))
        return statuses


def overrides(spec: PoolSpec) -> tuple[LimitOverride, ...]:
    return _parsed(each.to_manifest() for each in spec.limits or ())


def _parsed(entries: Iterable[Json]) -> tuple[LimitOverride, ...]:
    limits = []
    for each in entries:
        values = {part: each.get(part) for part in ("concurrency", "rate")}
        with suppress(ValueError):  # `_invalid_entry` reports it
            limits.append(LimitOverride(each["name"], steps=tuple(each.get("steps", ())), **values))
    return tuple(limits)


def _reported(member: Member) -> tuple[LimitOverride, ...]:
    values: dict[str, Limit] = {}
    steps: dict[str, list[str]] = {}
    for step, heartbeat in sorted(member.heartbeats.items()):
        for limit in heartbeat.limits:
            values[limit.name] = limit
            steps.setdefault(limit.name, []).append(step)
    return tuple(
        LimitOverride(name, concurrency=each.concurrency, rate=each.rate, steps=tuple(steps[name]))
        for name, each in sorted(values.items())[:_MAX_KEPT_LIMITS]
    )


def _overridden(
    known: Sequence[LimitOverride], asked: Sequence[LimitOverride], names: Iterable[str]
) -> tuple[LimitOverride, ...]:
    """What a pod that had the `known` limits would have, once it had received the `asked` ones."""
    limits = {each.name: each for each in known}
    for new in asked:
        old = limits.get(new.name, new)
        limits[new.name] = replace(
            new,
            steps=old.steps + new.steps,
            concurrency=new.concurrency or old.concurrency,
            rate=new.rate or old.rate,
        )
    served = set(names)
    kept = (replace(x, steps=tuple(sorted(served & {*x.steps}))) for _, x in sorted(limits.items()))
    return tuple(each for each in kept if each.steps)[:_MAX_KEPT_LIMITS]


def _ceilings(limit: Limit, reading: LimitReading, is_holding: bool) -> Iterator[Ceiling]:
    if reading.paused_ms > 1000 * _LONG_PAUSE_SECONDS:
        yield Ceiling(
            why=f"the limit {limit.name} is paused by a RetryAfter",
            room=0,
            per_second=None,
            is_holding=is_holding,
        )
    if limit.concurrency:
        why = f"the limit {limit.name} allows {limit.concurrency} at once"
        yield Ceiling(
            why=why,
            room=max(limit.concurrency - reading.running, 0),
            per_second=None,
            is_holding=is_holding,
        )
    if limit.rate:
        allowance, period = parse_rate(limit.rate)
        room = max(allowance - reading.used, 0) / reading.cost
        pace = max(allowance / reading.cost / period, room / _BURST_SPREAD_SECONDS)
        yield Ceiling(
            why=f"the limit {limit.name} allows {limit.rate}",
            room=room,
            per_second=pace,
            is_holding=is_holding,
        )


_NOT_DELIVERED = Problem(
    reason=Reason.NOT_DELIVERED,
    message="The pods have not received the latest spec.limits. Check that the operator's login "
    "may write the pool's directives, and read the operator's log.",
)


def _invalid_entry(spec: PoolSpec, asked: Sequence[LimitOverride]) -> Problem | None:
    names = {*(spec.steps or ()), *(spec.workflows or ())}
    for n, each in enumerate(spec.limits or ()):
        if not any(each.name == known.name for known in asked):
            why = "has a character that the operator does not know to be printable. Use another."
            return Problem(reason=Reason.INVALID_NAME, message=f"spec.limits[{n}].name {why}")
        if unknown := sorted({*(each.steps or ())} - names):
            why = f"has {unknown[0]}, which is not in spec.steps. Fix its spelling."
            return Problem(reason=Reason.UNKNOWN_STEP, message=f"spec.limits[{n}].steps {why}")
    return None


def _too_old(asked: Sequence[LimitOverride], working: Sequence[Member]) -> Problem | None:
    if asked and any(m.latest and Feature.LIMITS not in m.latest.features for m in working):
        why = "The image's durable-pools is too old to obey spec.limits. Build it with a newer one."
        return Problem(reason=Reason.IMAGE_TOO_OLD, message=why)
    return None


def _unused(asked: Sequence[LimitOverride], limits: Sequence[LimitOverride]) -> Problem | None:
    for each in asked:
        if not each.steps and not any(each.name == known.name for known in limits):
            why = "Change its name to match the code's, or list its steps."
            return Problem(
                reason=Reason.UNKNOWN_LIMIT,
                message=f"No step of the pool has the limit {each.name}. {why}",
            )
    return None
