"""All that a supervisor reaches outside itself, which the simulator of a fleet replaces."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from durable_pools.queues.backend import backend_of
from durable_pools.queues.layout import Layout
from durable_pools.queues.protocols import WorkerBackend
from durable_pools.queues.servers import Servers
from durable_pools.supervisor.meter import Meter
from durable_pools.supervisor.runner_pool import RunnerHandle
from durable_pools.supervisor.step_log import StepLog


@dataclass(frozen=True, kw_only=True)
class Host:
    launch: Callable[[], RunnerHandle]
    backend: Callable[[Servers, Layout], WorkerBackend] = backend_of
    meter: Callable[[Callable[[], Iterable[int]]], Meter] = Meter  # given the runners' pids
    step_log: StepLog | None = None
