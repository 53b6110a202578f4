"""How a setting is declared: the values that it takes, and where it can be set."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from durable_pools.wire.durations import format_duration, parse_duration


class Text:
    """Any text. The other kinds of value narrow this."""

    def parse(self, text: str) -> Any:
        """The value that a flag's or a variable's text stands for. Raises ValueError."""
        return text

    def problem(self, value: Any) -> str | None:
        """What is wrong with a value, in words that follow the setting's name."""
        return None


class Names(Text):
    def parse(self, text: str) -> list[str]:
        return [name.strip() for name in text.split(",") if name.strip()]

    def problem(self, value: Any) -> str | None:
        return "is a list of names, not a string" if isinstance(value, str) else None


@dataclass(frozen=True)
class Choice(Text):
    options: Sequence[str]

    def parse(self, text: str) -> str:
        return text.strip().lower()

    def problem(self, value: Any) -> str | None:
        return None if value in self.options else f"is {' or '.join(self.options)}, not {value!r}"


@dataclass(frozen=True)
class Number(Text):
    lowest: int
    highest: int

    def parse(self, text: str) -> int:
        try:
            return int(text)
        except ValueError:
            raise ValueError(f"{text!r} is not a whole number") from None

    def problem(self, value: Any) -> str | None:
        fits = self.lowest <= value <= self.highest
        return None if fits else f"is {value}: use {self.lowest} to {self.highest}"


@dataclass(frozen=True)
class Duration(Text):
    """Seconds in Python, and text such as 1h30m everywhere else."""

    shortest: str
    longest: str

    def parse(self, text: str) -> float:
        return parse_duration(text.strip())

    def problem(self, value: Any) -> str | None:
        fits = self.parse(self.shortest) <= value <= self.parse(self.longest)
        return None if fits else f"is {value:g}s: use {self.shortest} to {self.longest}"


class PoolField(Enum):
    """Whether a setting is also a field under a pool's `spec.worker`."""

    NONE = auto()
    # The pods get the variable only if the pool sets the field.
    OPTIONAL = auto()
    # The pods always get the variable. A new setting must not use this, because a new variable
    # would restart every pool's pods when the operator is upgraded.
    DEFAULTED = auto()


@dataclass(frozen=True)
class Setting:
    name: str
    default: Any
    meaning: str
    kind: Text
    group: str  # its heading in --help
    pool_field: PoolField

    @property
    def flag(self) -> str:
        return self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return f"DURABLE_{self.name.upper()}"

    @property
    def written_default(self) -> str | None:
        """The default as a person would write it, if there is one."""
        if self.default in (None, "", ()):
            return None
        is_duration = isinstance(self.kind, Duration)
        return format_duration(self.default) if is_duration else str(self.default)


def setting(
    default: Any,
    meaning: str,
    kind: Text | None = None,
    *,
    group: str,
    pool_field: PoolField = PoolField.NONE,
    **options: Any,
) -> Any:
    """A field of `Settings`. `options` are those of a dataclass's field."""
    declared = {
        "meaning": meaning,
        "kind": kind or Text(),
        "group": group,
        "pool_field": pool_field,
    }
    return field(default=default, metadata=declared, **options)
