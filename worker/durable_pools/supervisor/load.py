"""Measures how hard the worker is working, for the scheduler and for the WorkerStatus."""

import math
import time
from collections import deque
from dataclasses import replace

from durable_pools.concurrency import Adaptive
from durable_pools.settings import Settings
from durable_pools.supervisor.adaptive import AdaptiveConcurrency, Pressure
from durable_pools.supervisor.jobs import JobTable
from durable_pools.supervisor.memory import MemoryGate
from durable_pools.supervisor.meter import Meter
from durable_pools.supervisor.peaks import PeakTracker
from durable_pools.supervisor.records import Entry
from durable_pools.supervisor.scheduler import Capacity, slots_by_name
from durable_pools.wire.messages import Json

_MEMORY_READING_LASTS_SECONDS = 0.02
_FIXED_TICK_SECONDS = 2
_SHORTAGE_SHOWN_SECONDS = 2


class Load:
    def __init__(
        self, concurrency: int | Adaptive, settings: Settings, table: JobTable, meter: Meter
    ) -> None:
        self.short_of_memory_at = -math.inf
        self._table = table
        self._meter = meter
        self._processes = settings.processes
        pod_cap = settings.max_in_flight_per_pod or math.inf
        self._adaptive: AdaptiveConcurrency | None = None
        if isinstance(concurrency, Adaptive):
            self._adaptive = AdaptiveConcurrency(concurrency)
            self._tick = concurrency.tick_ms / 1000
            gate = MemoryGate(concurrency.ram_ceiling_pct)
            self._capacity = Capacity(concurrency.start, pod_cap, gate)
        else:
            self._capacity, self._tick = Capacity(concurrency, pod_cap), _FIXED_TICK_SECONDS
        self._recent: deque[tuple[float, float]] = deque(maxlen=100)  # steps' starts and ends
        self._ticked_at, self._cpu_then = time.monotonic(), meter.cpu_seconds()
        self._peaks = PeakTracker(self._cpu_then, self._ticked_at)
        self._observed_at = -math.inf
        self._ram_pct = self._cpu_pct = 0.0

    @property
    def concurrency(self) -> int:
        """The number of slots for each name."""
        return self._adaptive.slots if self._adaptive else self._capacity.concurrency

    def capacity(self, now: float) -> Capacity:
        if self._adaptive is None:
            return self._capacity
        self._observe_memory(now)
        return replace(self._capacity, concurrency=self._adaptive.slots)

    def claimed(self, entries: list[Entry]) -> None:
        if self._adaptive and entries:
            self._adaptive.started(max(entry.slots_in_use for entry in entries))

    def ended(self, entry: Entry, ok: bool, now: float) -> None:
        if entry.name.is_workflow:
            return
        started_at = entry.started_at or now
        self._recent.append((started_at, now))
        is_slot_free = entry.batch not in entry.name.batches  # a batch counts once, as it ends
        if self._adaptive and self._capacity.memory and is_slot_free and not entry.cancelled:
            self._adaptive.settled(entry.name.name, now - started_at, entry.slots_in_use, ok, now)
            self._capacity.memory.finished(entry.name.name)

    def tick(self, now: float) -> None:
        if self._table.states.in_flight:
            self._observe_memory(now)
        if now - self._ticked_at < self._tick:
            return
        cpu = self._meter.cpu_seconds()
        cores = self._meter.cores()
        cores_used = (cpu - self._cpu_then) / (now - self._ticked_at)
        self._ticked_at = now
        self._cpu_then = cpu
        self._cpu_pct = 100 * cores_used / cores
        if self._adaptive:
            self._observe_memory(now)
            names = self._table.names.values()
            busy = [name for name in names if name.in_flight and not name.is_workflow]
            pressure = Pressure(
                ram_pct=self._ram_pct,
                cpu_pct=self._cpu_pct,
                cpu_bound=cores_used >= 0.8 * min(cores, self._processes),
                busiest=max(name.slots for name in names),
                youngest={x.name: now - next(reversed(x.in_flight)).slot_taken_at for x in busy},
            )
            self._adaptive.tick(pressure, now)

    def has_room_for_another_runner(self) -> bool:
        """Whether memory would stay under 80% if a new runner doubled what is in use."""
        used, available = self._meter.memory()
        return 2 * used < 0.8 * available

    def status(self) -> Json:
        now = time.monotonic()
        used, available = self._meter.memory()
        self._peaks.observe_memory(used, available, self._meter.resident_bytes())
        self._peaks.observe_cpu(self._meter.cpu_seconds(), now)
        status: Json = {
            "runtime": "python",
            "concurrency": {"mode": "fixed", "limit": self.concurrency},
            "inFlight": sum(slots_by_name(self._table).values()),
            "rssBytes": used,
            "rssLimitBytes": available,
            "rssPct": round(100 * used / available, 2),
            "cpuPct": round(self._cpu_pct, 2),
            "peaks": list(self._peaks.peaks),
        }
        if self._recent:
            durations = sorted(end - start for start, end in self._recent)
            status["p95Ms"] = round(1000 * durations[math.ceil(0.95 * len(durations)) - 1], 3)
            span = now - min(start for start, _ in self._recent)
            status["throughputPerMin"] = round(60 * len(durations) / max(span, 1e-6), 2)
        if adaptive := self._adaptive:
            bounds = {"min": adaptive.config.min, "max": adaptive.config.max}
            status["concurrency"] |= {"mode": "adaptive", **bounds}
            if last := adaptive.last:
                at = round((time.time() - (now - last.at)) * 1000)
                move = {"from": last.before, "to": last.after}
                status["lastAdjust"] = {"at": at, **move, "reason": last.reason}
            if now - self.short_of_memory_at < _SHORTAGE_SHOWN_SECONDS:
                status["heldBy"] = "ram_ceiling"
        return status

    def _observe_memory(self, now: float) -> None:
        if self._capacity.memory and now - self._observed_at >= _MEMORY_READING_LASTS_SECONDS:
            used, available = self._meter.memory()
            self._observed_at, self._ram_pct = now, 100 * used / available
            self._capacity.memory.observe(used, available, slots_by_name(self._table), now)
