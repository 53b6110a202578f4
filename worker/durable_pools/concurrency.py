"""The three forms in which the engine's documentation gives a concurrency."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

ConcurrencyOption = int | float | Literal["adaptive"] | Mapping[str, Any]


def _part(default: float | None, meaning: str) -> Any:
    return field(default=default, metadata={"meaning": meaning})


@dataclass(frozen=True, slots=True)
class Adaptive:
    min: int = _part(1, "the fewest slots for each step name")
    max: int = _part(32, "the most slots for each step name")
    start: int = _part(1, "the slots to begin with, which is at least the minimum")
    ram_ceiling_pct: float = _part(
        85, "the percentage of memory at which the slots are cut by a fifth"
    )
    cpu_ceiling_pct: float | None = _part(
        None, "the percentage of CPU at which a slot is taken away"
    )
    tick_ms: int = _part(2000, "the milliseconds between decisions")


# The engine's spelling of each option, and Python's.
_OPTIONS = {
    "min": "min",
    "max": "max",
    "start": "start",
    "ramCeilingPct": "ram_ceiling_pct",
    "cpuCeilingPct": "cpu_ceiling_pct",
    "tickMs": "tick_ms",
}


def resolve(option: ConcurrencyOption) -> int | Adaptive:
    """As in the engine, a number out of range takes its default. We also warn of it."""
    if option == "adaptive":
        return Adaptive()
    if isinstance(option, int | float):
        return _count("concurrency", option, 1)
    if not isinstance(option, Mapping) or option.get("mode", "adaptive") != "adaptive":
        raise ValueError(
            f"concurrency is a number, 'adaptive' or {{'mode': 'adaptive', ...}}, not {option!r}"
        )
    given = {_OPTIONS.get(key, key): value for key, value in option.items() if key != "mode"}
    if unknown := sorted(given.keys() - _OPTIONS.values()):
        raise ValueError(f"concurrency has no option {unknown[0]!r}: use {', '.join(_OPTIONS)}")

    default = Adaptive()
    low = _count("min", given.get("min"), default.min)
    high = _count("max", given.get("max"), default.max)
    if high < low:
        high = _fall_back("max", high, low)
    start = _count("start", given.get("start"), low)
    if not low <= start <= high:
        start = _fall_back("start", start, min(max(start, low), high))
    return Adaptive(
        low,
        high,
        start,
        _percent("ramCeilingPct", given.get("ram_ceiling_pct"), default.ram_ceiling_pct),
        _percent("cpuCeilingPct", given.get("cpu_ceiling_pct"), None),
        _count("tickMs", given.get("tick_ms"), default.tick_ms),
    )


def _count(name: str, value: Any, default: int) -> int:
    if value is None:
        return default
    return int(value if _finite(value) and value >= 1 else _fall_back(name, value, default))


def _percent(name: str, value: Any, default: float | None) -> Any:
    if value is None:
        return default
    return value if _finite(value) and value > 0 else _fall_back(name, value, default)


def _finite(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _fall_back(name: str, value: Any, default: Any) -> Any:
    instead = "it is off" if default is None else f"using {default}"
    warnings.warn(f"{name}={value!r} is out of range: {instead}", stacklevel=5)
    return default
