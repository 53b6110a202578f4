"""What a Worker records of its steps, for a runner to read."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from typing import Any

from durable_pools.concurrency import Adaptive
from durable_pools.context import StepContext
from durable_pools.wire.batches import Batching
from durable_pools.wire.fairness import Path
from durable_pools.wire.limits import Limit

Lifespan = Callable[[], AbstractAsyncContextManager[Any]]
# Takes a step's context and its name.
Middleware = Callable[
    [StepContext, str], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]
]


@dataclass(frozen=True)
class Step:
    name: str
    function: Callable[..., Any]
    timeout: float | None
    limits: tuple[Limit, ...] = ()
    fair_by: Path = ()
    batching: Batching | None = None


class StepRegistry:
    """What a runner reads of a Worker."""

    steps: dict[str, Step]
    lifespan: Lifespan | None
    concurrency: int | Adaptive
    middlewares: list[Middleware]
    integrations: bool
    capabilities: tuple[str, ...]
