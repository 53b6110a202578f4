from contextlib import AsyncExitStack

import pytest

from durable_pools.queues.layouts import layout_of
from durable_pools.wire.names import Address
from tests.integration.stores import Store
from tests.support import release


@pytest.fixture(params=["today's rights", "the first release's rights"])
async def store(server, bus, request):
    """Where users are made by hand, they have the rights that an earlier release printed."""
    rights = layout_of(Address(bus.transport)).worker_rights(["a", "b"], [])
    if "first" in request.param:
        rights = release.worker_rights(bus.transport, ("a", "b"))
    async with AsyncExitStack() as stack:
        yield Store(server, bus, rights, stack)
    assert server.client.acl_log() == []
