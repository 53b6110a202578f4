"""Python workers for durable workflow engines."""

from durable_pools.context import BatchContext, StepContext
from durable_pools.errors import Cancelled, FatalError, HandOver, RetryAfter
from durable_pools.version import __version__ as __version__
from durable_pools.wire.limits import Limit
from durable_pools.worker import Worker

__all__ = [
    "BatchContext",
    "Cancelled",
    "FatalError",
    "HandOver",
    "Limit",
    "RetryAfter",
    "StepContext",
    "Worker",
]
