"""How many jobs the worker may claim, from which queues, and the WorkerStatus that says why."""

import math
import time
from collections import deque
from collections.abc import Collection, Iterable, Mapping

from durable_pools.concurrency import Adaptive
from durable_pools.queues.jobs import ClaimRequest
from durable_pools.runtime.supervisor.adaptive import AdaptiveLimit, Pressure
from durable_pools.runtime.supervisor.admission import MemoryGate
from durable_pools.runtime.supervisor.lanes import Claim, Lane
from durable_pools.runtime.supervisor.meter import Meter
from durable_pools.settings import Settings
from durable_pools.wire.messages import Json

_MEMORY_FRESH = 0.02
_FIXED_TICK = 2


class Capacity:
    def __init__(
        self,
        concurrency: int | Adaptive,
        settings: Settings,
        lanes: Mapping[str, Lane],
        meter: Meter,
    ) -> None:
        """`lanes` is keyed by queue."""
        self._lane_of = lanes
        self._lanes = list(dict.fromkeys(lanes.values()))
        self._meter = meter
        self._processes = settings.processes
        self._cap = settings.max_in_flight_per_pod or math.inf
        self._fixed = 0 if isinstance(concurrency, Adaptive) else concurrency
        self._adaptive = self._gate = None
        self._tick: float = _FIXED_TICK
        if isinstance(concurrency, Adaptive):
            self._adaptive = AdaptiveLimit(concurrency)
            self._gate = MemoryGate(concurrency.ram_ceiling_pct)
            self._tick = concurrency.tick_ms / 1000
        self.in_flight = 0
        self._recent: deque[tuple[float, float]] = deque(maxlen=100)  # when each ended, its length
        self._ticked_at, self._cpu_then = time.monotonic(), meter.cpu_seconds()
        self._observed_at = self._held_back_at = -math.inf
        self._ram_pct = self._cpu_pct = 0.0

    @property
    def limit(self) -> int:
        return self._adaptive.limit if self._adaptive else self._fixed

    def wants(
        self, ready: Iterable[str], backlogged: Collection[str], unsettled: Collection[str]
    ) -> tuple[list[ClaimRequest], float]:
        """What to claim from the `ready` queues, in their order, and the most to claim in all.

        `backlogged` queues are known to have a job. `unsettled` names the queue of each step that
        has ended but still holds its job.
        """
        budget = self._cap - self.in_flight - len(unsettled)
        taken = [self._lane_of[queue] for queue in unsettled]
        limit = self.limit
        running = self._observe(time.monotonic()) if self._gate else {}
        wants, seen = [], set()
        for queue in ready if budget > 0 else ():
            lane = self._lane_of[queue]
            free = limit - len(lane.running) - taken.count(lane)
            if free <= 0 or lane in seen:
                continue
            seen.add(lane)
            if self._gate and not lane.is_workflow:
                room = self._gate.room(lane.name, running)
                if not room and lane.running and self._gate.is_measuring(lane.name):
                    continue
                if not room:
                    # Claim for no later queue either, or small steps would starve a large one.
                    if queue in backlogged:
                        self._held_back_at = time.monotonic()
                    else:
                        wants.append(ClaimRequest(queue, 0))
                    break
                budget = min(budget, room)
            wants.append(ClaimRequest(queue, free))
        return wants, budget

    def started(self, claim: Claim, waited: float) -> None:
        lane = claim.lane
        lane.running[claim] = None
        lane.waits.add(waited)
        self.in_flight += 1
        if self._adaptive:
            claim.crowd = len(lane.running)
            self._adaptive.started(claim.crowd)

    def ended(self, claim: Claim, ok: bool | None) -> None:
        """`ok` is None for a job that is handed back."""
        lane, now = claim.lane, time.monotonic()
        del lane.running[claim]
        self.in_flight -= 1
        if ok is None:
            return
        duration = now - claim.claimed_at
        lane.durations.add(duration)
        lane.failed += not ok
        if lane.is_workflow:
            return
        self._recent.append((now, duration))
        if self._adaptive and self._gate and not claim.cancelled:
            self._adaptive.settled(lane.name, duration, claim.crowd, ok, now)
            self._gate.finished(lane.name)

    def tick(self, now: float) -> None:
        if self._gate and self.in_flight:
            self._observe(now)
        if now - self._ticked_at < self._tick:
            return
        cpu, cores = self._meter.cpu_seconds(), self._meter.cores()
        cores_used = (cpu - self._cpu_then) / (now - self._ticked_at)
        self._ticked_at, self._cpu_then, self._cpu_pct = now, cpu, 100 * cores_used / cores
        if self._adaptive:
            self._observe(now)
            busy = [lane for lane in self._lanes if lane.running and not lane.is_workflow]
            pressure = Pressure(
                ram_pct=self._ram_pct,
                cpu_pct=self._cpu_pct,
                cpu_bound=cores_used >= 0.8 * min(cores, self._processes),
                busiest=max(len(lane.running) for lane in self._lanes),
                youngest={x.name: now - next(reversed(x.running)).claimed_at for x in busy},
            )
            self._adaptive.tick(pressure, now)

    def status(self) -> Json:
        now = time.monotonic()
        used, limit = self._meter.memory()
        status: Json = {
            "runtime": "python",
            "concurrency": {"mode": "fixed", "limit": self.limit},
            "inFlight": self.in_flight,
            "rssBytes": used,
            "rssLimitBytes": limit,
            "rssPct": round(100 * used / limit, 2),
            "cpuPct": round(self._cpu_pct, 2),
        }
        if self._recent:
            durations = sorted(duration for _, duration in self._recent)
            status["p95Ms"] = round(1000 * durations[math.ceil(0.95 * len(durations)) - 1], 3)
            span = now - min(end - duration for end, duration in self._recent)
            status["throughputPerMin"] = round(60 * len(durations) / max(span, 1e-6), 2)
        if adaptive := self._adaptive:
            bounds = {"min": adaptive.config.min, "max": adaptive.config.max}
            status["concurrency"] |= {"mode": "adaptive", **bounds}
            if last := adaptive.last:
                at = round((time.time() - (now - last.at)) * 1000)
                move = {"from": last.before, "to": last.after}
                status["lastAdjust"] = {"at": at, **move, "reason": last.reason}
            if now - self._held_back_at < 2:
                status["heldBy"] = "ram_ceiling"
        return status

    def _observe(self, now: float) -> dict[str, int]:
        assert self._gate is not None
        running = {lane.name: len(lane.running) for lane in self._lanes if lane.running}
        if now - self._observed_at >= _MEMORY_FRESH:
            used, limit = self._meter.memory()
            self._observed_at, self._ram_pct = now, 100 * used / limit
            self._gate.observe(used, limit, running, now)
        return running
