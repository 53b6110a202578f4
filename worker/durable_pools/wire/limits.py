"""A limit on a whole fleet's steps, as code declares it and as a pool overrides it.

`queues/limits.py` says how limits are enforced.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from durable_pools.wire.names import check_name

_PERIOD_SECONDS = {"s": 1, "m": 60, "h": 3600}
RATE_PATTERN = "^[1-9][0-9]{0,8}/[smh]$"
RATE_FORM = "a whole number from 1 to 999999999, a slash, and s, m or h, as in 20/s or 500/m"
MAX_NAME_LENGTH = 100
MAX_CONCURRENCY = 100_000
MAX_CHARGE = 999_999_999
MAX_LIMITS = 32  # on one step in code, and in one pool's spec
MIN_RETRY_AFTER_SECONDS = 0.1  # so that RetryAfter(0) cannot be a tight loop


class Rate(NamedTuple):
    """At most `allowance` in any window of `period` seconds."""

    allowance: int
    period: int


def parse_rate(text: str) -> Rate:
    if not (isinstance(text, str) and re.fullmatch(RATE_PATTERN, text)):
        raise ValueError(f"{text!r} is not a rate: write {RATE_FORM}")
    allowance, unit = text.split("/")
    return Rate(int(allowance), _PERIOD_SECONDS[unit])


@dataclass(frozen=True)
class Limit:
    """A limit that is shared by every step, in every pod of an engine namespace, that names it.

    At most `concurrency` of those steps run at once. At most `rate` of them, such as "500/m", start
    in any window of that length. A limit with neither only lets `RetryAfter` pause its steps.
    """

    name: str
    _: KW_ONLY
    concurrency: int | None = None
    rate: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or len(self.name) > MAX_NAME_LENGTH:
            raise ValueError(
                f"a limit's name is text of up to {MAX_NAME_LENGTH} characters, "
                f"not {self.name!r:.120}"
            )
        check_name("the limit name", self.name)
        concurrency = self.concurrency
        if concurrency is not None and not (
            type(concurrency) is int and 1 <= concurrency <= MAX_CONCURRENCY
        ):
            raise ValueError(
                f"limit {self.name}: concurrency is a whole number from 1 to {MAX_CONCURRENCY}, "
                f"not {concurrency!r}"
            )
        if self.rate is not None:
            try:
                parse_rate(self.rate)
            except ValueError as error:
                raise ValueError(f"limit {self.name}: {error}") from None


@dataclass(frozen=True)
class LimitOverride(Limit):
    """An entry of a pool's `spec.limits`.

    Each value that it gives replaces the code's value. The limit applies to `steps` as well as to
    the steps that name it in code.
    """

    _: KW_ONLY
    steps: tuple[str, ...] = ()


def retry_after_exceeded(request: str) -> dict[str, str]:
    """The error of a step that has raised RetryAfter for longer than `max_retry_after` in all."""
    return {
        "message": f"{request}, which would pass max-retry-after",
        "code": "retry_after_exceeded",
    }


def checked_limits(limits: object) -> tuple[Limit, ...]:
    """Checks a step's `limits=`, and removes duplicates. Raises ValueError."""
    given: list[Any] = list(limits) if isinstance(limits, list | tuple | set) else [limits]
    if not all(isinstance(each, Limit) for each in given):
        raise ValueError(
            f"a step's limits are a list such as [Limit('openai', rate='500/m')], not {limits!r}"
        )
    if len(found := by_name(given)) > MAX_LIMITS:
        raise ValueError(f"a step may have {MAX_LIMITS} limits, not {len(found)}")
    return tuple(found.values())


def by_name(limits: Iterable[Limit]) -> dict[str, Limit]:
    """Raises ValueError if one name has different values."""
    found: dict[str, Limit] = {}
    for limit in limits:
        if (other := found.setdefault(limit.name, limit)) != limit:
            raise ValueError(
                f"the limit {limit.name} is defined twice, as {other} and as {limit}: "
                "define it once, and give that object to each step"
            )
    return found


def effective_limits(
    steps: Collection[str],
    declared: Mapping[str, Sequence[Limit]],
    overrides: Sequence[LimitOverride],
) -> tuple[Limit, ...]:
    """The limits on a queue that carries these steps, with the pool's overrides applied.

    `declared` has the limits in the code, for every step of the app.
    """
    in_code = by_name(limit for limits in declared.values() for limit in limits)
    found = {limit.name: limit for step in steps for limit in declared.get(step, ())}
    for override in overrides:
        name = override.name
        if name in found or any(step in override.steps for step in steps):
            base = in_code.get(name, override)
            concurrency = override.concurrency or base.concurrency
            found[name] = Limit(name, concurrency=concurrency, rate=override.rate or base.rate)
    return tuple(found[name] for name in sorted(found))
