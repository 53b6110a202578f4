"""Keeps a worker to the queues that its Redis user may use."""

import logging
from dataclasses import replace

from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.layout import Layout
from durable_pools.queues.redis.bullmq.layout import BullLayout
from durable_pools.queues.redis.connection import Connection
from durable_pools.queues.redis.endpoint import Endpoint

log = logging.getLogger(__name__)


async def permitted_layout(endpoint: Endpoint, layout: Layout, names: list[str]) -> Layout:
    """A user that was made by hand may have no rights to `<name>@<namespace>`.

    One such queue would make Redis refuse the command that waits on all of a worker's queues.
    """
    assert isinstance(layout, BullLayout)
    if not (extra := [token for name in names for token in layout.tokens(name)[1:]]):
        return layout
    async with Connection(endpoint) as connection:
        try:
            await connection.call("EXISTS", *map(layout.waiting_key, extra))
        except BrokerRefused as error:
            if "NOPERM" not in str(error):
                raise
            log.warning(
                "not serving queues such as %s, which an AdonisJS engine with a namespace uses: "
                "the Redis user has no rights to them. For that engine, add them and restart.",
                layout.task_queue(extra[0]),
            )
            return replace(layout, namespace_as_partition=False)
    return layout
