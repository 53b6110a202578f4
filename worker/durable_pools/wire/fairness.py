"""A step's `fair_by`: the path into its input, the key that is found there, and the order."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from durable_pools.wire.payloads import dumps

Path = tuple[str | int, ...]  # names of fields, and indexes of lists

_MAX_LENGTH = 256
# A name leaves out the punctuation of JSONPath, JSON Pointer and templates. Such a path would
# otherwise be accepted, match no input, and so do nothing.
_NAME = r"""[^\s.,/\[\]{}()*'"\\]+"""
_INDEX = r"\[[0-9]{1,4}\]"
_PATH = re.compile(rf"(?!\$(?:[.\[]|$))(?:{_NAME}|{_INDEX})(?:\.{_NAME}|{_INDEX})*")
_PART = re.compile(rf"{_INDEX}|{_NAME}")


def parse_path(text: object) -> Path:
    """Raises ValueError."""
    if not (
        isinstance(text, str)
        and len(text) <= _MAX_LENGTH
        and text.isprintable()
        and _PATH.fullmatch(text)
    ):
        raise ValueError(
            f"fair_by is a path into the step's input, of up to {_MAX_LENGTH} characters, such as "
            f'"tenant", "customer.id" or "items[0].owner", not {text!r:.100}'
        )
    return tuple(int(part[1:-1]) if part[0] == "[" else part for part in _PART.findall(text))


def key_of(value: Any, path: Path) -> str:
    """The key of an input that has been through JSON. Inputs that have none share the key ""."""
    for part in path:
        if isinstance(part, int):
            value = value[part] if isinstance(value, list) and part < len(value) else None
        else:
            value = value.get(part) if isinstance(value, dict) else None
    if value is None:
        return ""
    return value if isinstance(value, str) else dumps(value).decode()


def start_order(keys: Sequence[str]) -> list[int]:
    """The order in which a backlog with these keys starts, as indexes into it.

    Each key's first job is in the first round, its second in the second, and so on.
    """
    seen: Counter[str] = Counter()
    rounds = []
    for key in keys:
        rounds.append(seen[key])
        seen[key] += 1
    return sorted(range(len(keys)), key=rounds.__getitem__)
