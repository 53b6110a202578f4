"""The counters that the adapter keeps in a job's envelope.

An envelope is never parsed in SQL. JavaScript writes JSON that PostgreSQL refuses, and one such row
would fail a whole statement. The adapter writes its numbers after the payload, so they are read and
replaced as text: the envelope's *tail*, such as `,"attempts":0,"createdAt":1767225600000}`.

A job's note is a member of our own at the start of the tail, as in `,"poolNote":"s1i1"`. The
adapter keeps it in its place, and a worker that knows nothing of notes finds the counters after it.
"""

import re
from contextlib import suppress

TAIL_LENGTH = 340  # characters, more than any tail has
_MEMBER = r', ?"(?:attempts|createdAt|priority|stalledCount)": ?-?[0-9][0-9.]{0,19}'
_NOTE = re.compile(',"poolNote":"([a-z0-9]+)"')
# These two are for Python and PostgreSQL alike.
COUNTERS_PATTERN = rf"(?:{_MEMBER}){{0,4}}\s{{0,9}}\}}\s{{0,9}}$"
TAIL_PATTERN = f'(?:,"poolNote":"[a-z0-9]+")?{COUNTERS_PATTERN}'

_TAIL = re.compile(TAIL_PATTERN, re.ASCII)
_NEW = re.compile(r',"attempts":0,"createdAt":[0-9]{13}(?:,"priority":[0-9]{1,2})?\}$')
_NUMBERS = re.compile(r'"(\w+)": ?([-0-9.]+)')


def tail_of(envelope: str) -> str:
    """Empty if the text is not a JSON object with members, since no counter can then be added."""
    end = envelope[-TAIL_LENGTH:]
    found = _TAIL.search(end) if "poolNote" in end else _NEW.search(end) or _TAIL.search(end)
    if found is None or end[: found.start()].rstrip()[-1:] in ("", "{"):
        return ""
    return found[0]


def counts_in(tail: str) -> tuple[int, int]:
    """How often the job has been handed back, and how often it has stalled."""
    if _NEW.match(tail):
        return 0, 0
    numbers = dict(_NUMBERS.findall(tail))
    return _count(numbers.get("attempts")), _count(numbers.get("stalledCount"))


def note_in(tail: str) -> bytes:
    return found[1].encode() if (found := _NOTE.match(tail)) else b""


def counters_in(tail: str) -> str:
    """The tail without its note."""
    return tail[found.end() :] if (found := _NOTE.match(tail)) else tail


def with_note(counters: str, note: bytes) -> str:
    return f',"poolNote":"{note.decode()}"{counters}' if counters and note else counters


def with_counts(tail: str, stalls: int, more_attempts: int = 0) -> str:
    """These counters, as the adapter itself would write them. Any note is left out."""
    tail = counters_in(tail)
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
