"""Durations as Kubernetes writes them: 500ms, 30s, 1h30m."""

import re
from functools import lru_cache

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART = r"([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)"
PATTERN = f"^(?:{_PART}){{1,4}}$"


@lru_cache(maxsize=256)  # each plan of a pool reads several from its spec
def parse_duration(text: str) -> float:
    """The duration in seconds."""
    if not re.fullmatch(PATTERN, text):
        raise ValueError(f"{text!r} is not a duration: use ms, s, m or h, as in 30s or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))


def format_duration(seconds: float) -> str:
    """A short rounded form, for people."""
    if 0 < seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = [(hours, "h"), (minutes, "m"), (0 if hours else rest, "s")]
    return "".join(f"{count}{unit}" for count, unit in parts if count)
