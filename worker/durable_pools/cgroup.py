"""What the container's cgroup, of version 1 or 2, says of its CPU and memory."""

import os
from contextlib import suppress
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")

# For each version: the limit, the usage, and the cache that the kernel would give up first.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "total_inactive_file"),
)


def host_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def memory(root: Path = ROOT) -> tuple[int, int] | None:
    """The working set as the kubelet counts it, and the memory limit. None if there is no limit."""
    for limit_file, usage_file, inactive in _MEMORY_FILES:
        limit = _read(root / limit_file)
        if limit.isdigit() and int(limit) < host_memory_bytes():
            stat = _read((root / usage_file).with_name("memory.stat")).split()
            cache = dict(zip(stat[::2], stat[1::2], strict=True)).get(inactive, 0)
            return max(int(_read(root / usage_file)) - int(cache), 0), int(limit)
    return None


def cpu_limit(root: Path = ROOT) -> float | None:
    """In cores, and never more than the machine has. None if there is no limit."""
    quota, period = _read(root / "cpu.max").split() or (
        _read(root / "cpu/cpu.cfs_quota_us"),
        _read(root / "cpu/cpu.cfs_period_us"),
    )
    return min(int(quota) / int(period), os.cpu_count() or 1) if quota.isdigit() else None


def oom_kills() -> int:
    """How many processes in the container the kernel has killed for memory."""
    for name in ("memory.events", "memory/memory.oom_control"):
        with suppress(OSError, ValueError):
            words = _read(ROOT / name).split()
            return int(words[words.index("oom_kill") + 1])
    return 0


def _read(file: Path) -> str:
    try:
        return file.read_text().strip()
    except FileNotFoundError:
        return ""
