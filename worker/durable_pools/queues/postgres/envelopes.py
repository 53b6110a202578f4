"""The counters that the adapter keeps in a job's envelope.

An envelope is never parsed in SQL. JavaScript writes JSON that PostgreSQL refuses, and one such row
would fail a whole statement. The adapter writes its numbers after the payload, so they are read and
replaced as text: the envelope's *tail*, such as `,"attempts":0,"createdAt":1767225600000}`.
"""

import re
from contextlib import suppress

TAIL_LENGTH = 200  # characters, which is more than any tail has
_MEMBER = r', ?"(?:attempts|createdAt|priority|stalledCount)": ?-?[0-9][0-9.]{0,19}'
TAIL_PATTERN = rf"(?:{_MEMBER}){{0,4}}\s{{0,9}}\}}\s{{0,9}}$"  # for Python and PostgreSQL alike

_TAIL = re.compile(TAIL_PATTERN, re.ASCII)
_NEW = re.compile(r',"attempts":0,"createdAt":[0-9]{13}(?:,"priority":[0-9]{1,2})?\}$')
_NUMBERS = re.compile(r'"(\w+)": ?([-0-9.]+)')


def tail_of(envelope: str) -> str:
    """Empty if the text is not an object with members, so that no counter can be added to it."""
    end = envelope[-TAIL_LENGTH:]
    found = _NEW.search(end) or _TAIL.search(end)
    if found is None or end[: found.start()].rstrip()[-1:] in ("", "{"):
        return ""
    return found[0]


def counts_in(tail: str) -> tuple[int, int]:
    """How often the job has been handed back, and how often it has stalled."""
    if _NEW.match(tail):
        return 0, 0
    numbers = dict(_NUMBERS.findall(tail))
    return _count(numbers.get("attempts")), _count(numbers.get("stalledCount"))


def with_counts(tail: str, stalls: int, more_attempts: int = 0) -> str:
    """The tail as the adapter itself would write it with these counters."""
    attempts, stalls_before = counts_in(tail)
    if not tail or (stalls == stalls_before and not more_attempts):
        return tail
    numbers = dict(_NUMBERS.findall(tail))
    if more_attempts:
        numbers["attempts"] = attempts + more_attempts
    if stalls != stalls_before:
        numbers["stalledCount"] = stalls
    return "".join(f',"{name}":{value}' for name, value in numbers.items()) + "}"


def _count(text: str | None) -> int:
    with suppress(ValueError):
        return max(int(text or 0), 0)
    return 0
