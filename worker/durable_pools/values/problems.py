"""Why a value cannot cross, and where in the value the cause is."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from durable_pools.errors import FatalError
from durable_pools.wire.payloads import PayloadError

MAX_PROBLEMS = 10  # the most that are reported of one value
_MAX_KEY_LENGTH = 100


@dataclass(frozen=True, kw_only=True)
class ValueProblem:
    path: tuple[object, ...] = ()  # keys and indexes, from the outside in
    text: str  # it quotes nothing of the value, so that it may be logged
    quoting_text: str = ""  # the same in more detail, where that quotes the value

    def under(self, *keys: object) -> Self:
        return replace(self, path=(*keys, *self.path))

    @property
    def field(self) -> str:
        return _dotted(self.path)

    def in_full(self) -> str:
        return f"{self.field}: {self.quoting_text or self.text}"

    def declared_field(self, declared: Container[object]) -> str:
        """A dict's keys are the user's data, so only the names that a type declares are shown."""
        root, *keys = self.path
        return _dotted([root, *(key if key in declared else "*" for key in keys)])

    def for_logs(self, declared: Container[object]) -> str:
        return f"{self.declared_field(declared)}: {self.text}"


class Unwritable(PayloadError):
    """A part of a value has no exact form in JSON. Each container adds its key on the way out."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.problem = ValueProblem(text=text)

    def under(self, *keys: object) -> Self:
        self.problem = self.problem.under(*keys)
        return self

    def __str__(self) -> str:
        return f"cannot be written as JSON: {self.problem.in_full().removeprefix(': ')}"


class InvalidValue(FatalError):
    """An input or output was refused.

    Its own text has nothing of the value, not even a dict's keys, since exceptions end up in logs
    and error trackers. The engine has the value already, and is sent `in_full`.
    """

    def __init__(
        self,
        step: str,
        side: str,
        problems: Sequence[ValueProblem],
        declared: Container[object] = (),
    ) -> None:
        start = f"invalid {side} for {step}: "
        problems = [each.under(side) for each in problems[:MAX_PROBLEMS]]
        details = [{"field": x.field, "message": x.quoting_text or x.text} for x in problems]
        text = "; ".join(each.for_logs(declared) for each in problems)
        super().__init__(start + text, f"invalid_{side}", details)
        self.in_full = start + "; ".join(each.in_full() for each in problems)
        self.fields = list(dict.fromkeys(each.declared_field(declared) for each in problems))


def at_key(key: object, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function on the item under this key, and add the key to the path of a refusal."""
    try:
        return function(*arguments)
    except Unwritable as error:
        raise error.under(key) from error.__cause__


def _dotted(path: Iterable[object]) -> str:
    text = ".".join(str(key)[:_MAX_KEY_LENGTH] for key in path)
    return text.encode(errors="backslashreplace").decode()
