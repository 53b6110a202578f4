"""The fields that a step reads of its input, so that two releases of the step can be compared.

A field is a path with dots, such as `options.language`. In a path, `*` stands for each item of a
list and each value of a dict. A step that reads a path may read anything under it, so the empty
path means that it may read the whole input. Paths come from type hints, and hold no user's data.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

ANY_ITEM = "*"
WHOLE_INPUT = ""
MAX_FIELDS_CHARS = 4096  # of all of one step's paths together
_ESCAPES = str.maketrans({"~": "~0", ".": "~1", "*": "~2"})


def under(path: str, key: str | None) -> str:
    """The path of one key of the object at `path`, or with None, of any of its items."""
    part = ANY_ITEM if key is None else key.translate(_ESCAPES)
    return f"{path}.{part}" if path else part


def size_of(paths: Iterable[str]) -> int:
    return sum(len(each) + 1 for each in paths)


def dropped(before: Iterable[str], after: Collection[str]) -> list[str]:
    """The outermost named fields that are read `before`, and of which nothing is read `after`."""
    read = [_parts(each) for each in after]
    found = set()
    for parts in map(_parts, set(before).difference(after)):
        named = (parts[: n + 1] for n, part in enumerate(parts) if part != ANY_ITEM)
        if unread := next((x for x in named if not any(_overlap(x, y) for y in read)), None):
            found.add(".".join(unread))
    return sorted(found)


def is_in(path: str, value: Any) -> bool:
    """Whether an input has something other than null at the path."""
    values = [value]
    for part in _parts(path):
        values = [item for each in values for item in _items(each, part)]
    return any(each is not None for each in values)


def _parts(path: str) -> list[str]:
    return path.split(".") if path else []


def _overlap(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether one path is the other, or is under it."""
    return all(a == b or ANY_ITEM in (a, b) for a, b in zip(one, other, strict=False))


def _items(value: Any, part: str) -> Iterable[Any]:
    if part == ANY_ITEM:
        return value.values() if type(value) is dict else value if type(value) is list else ()
    key = part.replace("~2", "*").replace("~1", ".").replace("~0", "~")
    return [value.get(key)] if type(value) is dict else ()
