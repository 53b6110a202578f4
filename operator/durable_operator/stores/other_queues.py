"""Searches a namespace's queues for one run, for those that no pool's own login can read."""

from collections.abc import Collection

from durable_pools.queues.layout import Layout
from durable_pools.queues.protocols import Backend
from durable_pools.queues.search import find_steps
from durable_pools.wire.runs import Answer


async def find_in_other_queues(
    backend: Backend, layout: Layout, run_id: str, searched: Collection[str]
) -> Answer:
    """`searched` has the waiting keys of the queues to leave out. It reads no record."""
    inspector = backend.inspector()
    try:
        groups = [x for x in await inspector.groups() if layout.waiting_key(x) not in searched]
        return await find_steps(inspector.finder, sorted(map(layout.task_queue, groups)), run_id)
    finally:
        await inspector.close()
