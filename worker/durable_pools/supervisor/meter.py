"""The memory and CPU that the worker uses, and may use."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")

# For cgroup v2 and v1: the limit, the usage, and the cache that the kernel would give up first.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "total_inactive_file"),
)


def oom_kills() -> int:
    """How many processes in the container the kernel has killed for memory."""
    for name in ("memory.events", "memory/memory.oom_control"):
        with suppress(OSError, ValueError):
            words = (CGROUP / name).read_text().split()
            return int(words[words.index("oom_kill") + 1])
    return 0


class Meter:
    def __init__(self, runner_pids: Callable[[], Iterable[int]], cgroup: Path = CGROUP) -> None:
        self._runner_pids = runner_pids
        self._cgroup = cgroup
        self._processes: dict[int, psutil.Process] = {}
        self._cpu_by_pid: dict[int, float] = {}

    def memory(self) -> tuple[int, int]:
        """Bytes in use and the limit: the container's working set, as the kubelet counts it.

        With no limit, the cgroup may hold much else, so it is our own processes against the host.
        """
        host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        for limit_file, usage_file, inactive in _MEMORY_FILES:
            limit = self._read(limit_file)
            if limit.isdigit() and int(limit) < host:
                stat = self._read(Path(usage_file).with_name("memory.stat")).split()
                cache = dict(zip(stat[::2], stat[1::2], strict=True)).get(inactive, 0)
                return max(int(self._read(usage_file)) - int(cache), 0), int(limit)
        return self.rss(), host

    def rss(self) -> int:
        return int(sum(self._each(lambda process: process.memory_info().rss).values()))

    def cpu_seconds(self) -> float:
        """A running total, which includes runners that have ended."""
        self._cpu_by_pid |= self._each(lambda process: sum(process.cpu_times()[:4]))
        return sum(self._cpu_by_pid.values())

    def cores(self) -> float:
        quota = self._read("cpu.max").split() or [
            self._read("cpu/cpu.cfs_quota_us"),
            self._read("cpu/cpu.cfs_period_us"),
        ]
        host = os.cpu_count() or 1
        return min(int(quota[0]) / int(quota[1]), host) if quota[0].isdigit() else host

    def _read(self, name: str | Path) -> str:
        try:
            return (self._cgroup / name).read_text().strip()
        except FileNotFoundError:
            return ""

    def _each(self, measure: Callable[[psutil.Process], float]) -> dict[int, float]:
        known, self._processes = self._processes, {}
        values = {}
        for pid in (os.getpid(), *self._runner_pids()):
            with suppress(psutil.NoSuchProcess):
                self._processes[pid] = known.get(pid) or psutil.Process(pid)
                values[pid] = measure(self._processes[pid])
        return values
