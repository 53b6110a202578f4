"""The memory and CPU that the worker uses, and may use."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from durable_pools import cgroup

_RESIDENT_KIB = re.compile(rb"VmHWM:\s*(\d+) kB\nVmRSS:\s*(\d+) kB")


def process_age_seconds() -> float | None:
    """Since this process began, which is before Python did. None where there is no /proc."""
    if sys.platform == "linux":
        with suppress(OSError):
            after_name = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
            began = int(after_name[19]) / os.sysconf("SC_CLK_TCK")
            return time.clock_gettime(time.CLOCK_BOOTTIME) - began
    return None


class Meter:
    def __init__(self, runner_pids: Callable[[], Iterable[int]], root: Path = cgroup.ROOT) -> None:
        self._runner_pids = runner_pids
        self._cgroup_root = root
        self._processes: dict[int, psutil.Process] = {}
        self._cpu_seconds = 0.0

    def memory(self) -> tuple[int, int]:
        """The bytes in use, and the bytes that may be used.

        With no memory limit, the cgroup may hold much else, so our own processes are measured.
        """
        return cgroup.memory(self._cgroup_root) or (self.rss(), cgroup.host_memory_bytes())

    def rss(self) -> int:
        return int(sum(self._each(lambda process: process.memory_info().rss).values()))

    def resident_bytes(self) -> dict[int, tuple[int, int]]:
        """For each process that /proc has it for: now, and the most that it has ever had."""
        sizes = {}
        for pid in (os.getpid(), *self._runner_pids()):
            with suppress(OSError):
                if found := _RESIDENT_KIB.search(Path(f"/proc/{pid}/status").read_bytes()):
                    sizes[pid] = (1024 * int(found[2]), 1024 * int(found[1]))
        return sizes

    def cpu_seconds(self) -> float:
        """A running total. The kernel adds a runner's time to our own once the runner has ended."""
        total = sum(self._each(lambda process: sum(process.cpu_times()[:4])).values())
        self._cpu_seconds = max(self._cpu_seconds, total)  # a runner may end between two readings
        return self._cpu_seconds

    def cores(self) -> float:
        return cgroup.cpu_limit(self._cgroup_root) or os.cpu_count() or 1

    def _each(self, measure: Callable[[psutil.Process], float]) -> dict[int, float]:
        known, self._processes = self._processes, {}
        values = {}
        for pid in (os.getpid(), *self._runner_pids()):
            with suppress(psutil.NoSuchProcess):
                self._processes[pid] = known.get(pid) or psutil.Process(pid)
                values[pid] = measure(self._processes[pid])
        return values
