"""Python workers for durable workflow engines."""

from durable_pools.context import StepContext
from durable_pools.errors import Cancelled, FatalError
from durable_pools.version import __version__ as __version__
from durable_pools.worker import Worker

__all__ = ["Cancelled", "FatalError", "StepContext", "Worker"]
