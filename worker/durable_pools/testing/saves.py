"""Follows the saves of one step in a test, and interrupts the step at the one that was chosen."""

from dataclasses import dataclass, field
from typing import Any

from durable_pools.runner.checkpoints import value_of


class Killed(BaseException):
    """Raised by `ctx.save` in the place of a kill, which a test's own process cannot be given."""


@dataclass(kw_only=True)
class Saves:
    """Saves are counted from 1, across all of the step's starts."""

    first: Any = None  # the value that `ctx.saved` begins with
    drain_at: int | None = None
    kill_at: int | None = None
    stored: list[bytes] = field(default_factory=list)
    latest: bytes | None = None  # for its next start
    count: int = 0

    def __post_init__(self) -> None:
        for name, number in (("drain_at_save", self.drain_at), ("kill_at_save", self.kill_at)):
            if number is not None and (type(number) is not int or number < 1):
                raise ValueError(f"{name} counts saves from 1, so it cannot be {number!r}")

    @property
    def values(self) -> list[Any]:
        return list(map(value_of, self.stored))

    def check_all_were_reached(self) -> None:
        """Or a test of an interruption would pass without one."""
        if (last := max(self.drain_at or 0, self.kill_at or 0)) > self.count:
            raise ValueError(f"the step was to be stopped at save {last}, but made {self.count}")
