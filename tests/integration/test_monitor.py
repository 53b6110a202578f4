import asyncio
from unittest.mock import Mock

import pytest

from durable_operator.broker.monitor import Monitor
from durable_pools.queues.redis.endpoint import Endpoint


@pytest.mark.parametrize("turns", range(3))
async def test_a_monitor_stops_even_if_its_users_change_at_that_moment(server, turns):
    monitor = Monitor(Endpoint.parse(server.url), "bullmq", "dp-", Mock(), lambda: True)
    running = asyncio.create_task(monitor.run())
    await asyncio.sleep(0.7)  # by when it is waiting for a change
    before = asyncio.all_tasks() - {asyncio.current_task()}

    monitor.want_users({}, sweep=True)
    for _ in range(turns):
        await asyncio.sleep(0)
    running.cancel()

    _, survivors = await asyncio.wait(before, timeout=10)
    for task in survivors:
        task.cancel()
    assert not survivors
