"""Finds whether an engine seals its tasks, which no worker of ours can open."""

from contextlib import AsyncExitStack

from durable_operator.model.objects import MANAGER
from durable_operator.stores.store import TIMEOUT_SECONDS
from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.protocols import Backend
from durable_pools.wire.status import SEALED_ERROR_TYPE, read_heartbeat

_MAX_QUEUES = 2000


async def sealed_groups(backend: Backend, layout: Layout) -> list[str]:
    """Those whose first waiting task is sealed, or in which a live worker has failed one."""
    options = LeaseOptions(instance=MANAGER, lease=TIMEOUT_SECONDS, max_stalls=None, max_bytes=0)
    found = set()
    async with AsyncExitStack() as stack:
        stack.push_async_callback((inspector := backend.inspector()).close)
        stack.push_async_callback((presence := backend.presence(options)).close)
        for key, value in (await inspector.heartbeats()).items():
            counters = read_heartbeat(value).counters if isinstance(value, bytes) else None
            if counters and SEALED_ERROR_TYPE in dict(counters.errors):
                found.add(key.split(":")[-2])
        for group in sorted(await inspector.groups() - found)[:_MAX_QUEUES]:
            start = await presence.backlog.first(layout.task_queue(group))
            if b'"sealed":' in start and b'"input":' not in start:  # it takes the input's place
                found.add(group)
    return sorted(found)
