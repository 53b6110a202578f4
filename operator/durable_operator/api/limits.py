"""A pool's `spec.limits`, and what its status says of each limit."""

from typing import Annotated

from pydantic import Field

from durable_operator.api.base import Model, StepName, matches, name_text, schema, text
from durable_pools.wire import limits


class LimitSpec(Model):
    name: Annotated[str, name_text(limits.MAX_NAME_LENGTH)]
    """Every pool of the engine namespace that uses this name shares the limit."""
    steps: Annotated[list[StepName], Field(max_length=200), schema(list_type="set")] | None = None
    """Steps that get the limit, besides those that have it in their code."""
    concurrency: Annotated[int, Field(ge=1, le=limits.MAX_CONCURRENCY)] | None = None
    """The most of its steps that run at once. Unset, it is the code's."""
    rate: (
        Annotated[str, text(16, matches(limits.RATE_PATTERN, f"must be {limits.RATE_FORM}"))] | None
    ) = None
    """The most starts and charges in any window, such as 500/m. Unset, it is the code's."""


LimitSpecs = Annotated[
    list[LimitSpec],
    Field(max_length=limits.MAX_LIMITS),
    schema(list_type="map", list_map_keys=["name"]),
]


class LimitStatus(Model):
    name: str
    """The limit's name."""
    steps: list[str]
    """This pool's steps that have it."""
    concurrency: int | None = None
    """The concurrency that this pool keeps to."""
    rate: str | None = None
    """The rate that this pool keeps to."""
    running: int | None = None
    """Its steps that are running, in all pools."""
    used: int | None = None
    """The starts and charges in the rate's window, in all pools. It can exceed the rate after a
    charge, and later starts then wait."""
    paused: bool | None = None
    """Present while a RetryAfter has paused it."""
