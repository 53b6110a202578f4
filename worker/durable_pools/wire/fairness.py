"""A step's `fair_by`, which is a path into its input. `queues/fairness.py` says what it does."""

import re

Path = tuple[str | int, ...]  # names of fields, and indexes of lists

_MAX_LENGTH = 256
# A field's name may not contain the punctuation of JSONPath, JSON Pointer or templates. A path in
# one of those syntaxes would otherwise be accepted, match no input, and silently do nothing.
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
