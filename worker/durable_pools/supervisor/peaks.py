"""The most memory and CPU that the worker has used. It does no I/O and reads no clock.

It is given a reading about once a second, so a step pays nothing for it.
"""

from collections import deque
from collections.abc import Mapping

from durable_pools.wire.status import SUSTAINED_SECONDS, Peaks

_MIN_CPU_SPAN_SECONDS = 0.9  # The kernel counts in ticks of 10 ms, so a shorter span is too rough.


class PeakTracker:
    def __init__(self, cpu_seconds: float, now: float) -> None:
        self._memory_bytes = 0
        self._high_marks: dict[int, int] = {}
        self._cpu_readings = deque([(now, cpu_seconds)])
        self._millicores: int | None = None
        self._sustained_millicores: int | None = None

    @property
    def peaks(self) -> Peaks:
        return Peaks(self._memory_bytes, self._millicores, self._sustained_millicores)

    def observe_memory(
        self, used: int, available: int, processes: Mapping[int, tuple[int, int]]
    ) -> None:
        """`processes` has the resident bytes of each by its pid: now, and at their highest.

        A step can take memory and free it between two readings. The kernel's high mark for its
        process has then risen, and what that process has since given back is added to `used`.
        """
        given_back = [
            highest - resident
            for pid, (resident, highest) in processes.items()
            if highest > self._high_marks.get(pid, 0)
        ]
        self._high_marks = {pid: highest for pid, (_, highest) in processes.items()}
        peak = min(used + max(given_back, default=0), available)
        self._memory_bytes = max(self._memory_bytes, peak)

    def observe_cpu(self, cpu_seconds: float, now: float) -> None:
        """`cpu_seconds` is a running total."""
        readings = self._cpu_readings
        last_at, last_total = readings[-1]
        if now - last_at < _MIN_CPU_SPAN_SECONDS:
            return
        readings.append((now, cpu_seconds))
        while now - readings[1][0] >= SUSTAINED_SECONDS:
            readings.popleft()
        first_at, first_total = readings[0]
        cores = (cpu_seconds - last_total) / (now - last_at)
        sustained = (cpu_seconds - first_total) / max(now - first_at, SUSTAINED_SECONDS)
        self._millicores = max(self._millicores or 0, round(1000 * cores))
        self._sustained_millicores = max(self._sustained_millicores or 0, round(1000 * sustained))
