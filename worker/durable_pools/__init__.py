"""Python workers for durable workflow engines."""

from durable_pools.context import StepContext
from durable_pools.errors import Cancelled, FatalError
from durable_pools.worker import Worker

__all__ = ["Cancelled", "FatalError", "StepContext", "Worker"]
__version__ = "0.1.0"
