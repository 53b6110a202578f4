"""A real Redis Cluster, with a prefix that has a hash tag."""

import asyncio
from unittest.mock import Mock

from durable_operator.brokers.connection import operator_endpoint
from durable_operator.pools.observation import watch
from durable_operator.stores.factory import make_store
from durable_operator.stores.store import StoreSettings
from durable_operator.stores.wanted_users import WantedUsers
from durable_pools.client import Dispatcher
from tests.integration.test_redis_store import POOL, soon
from tests.support.objects import admit, broker
from tests.support.redis_server import two_node_cluster
from tests.support.sites import on_redis


@on_redis
async def test_the_operator_and_a_pool_work_at_the_slots_node_and_not_at_another(
    launch, bus, tmp_path
):
    where = {"transport": bus.transport, "prefix": "{d}"}

    def store_at(node):
        endpoint = operator_endpoint(broker(redis={"url": node.url}, **where).spec, {})
        settings = StoreSettings(
            broker="b", endpoint=endpoint, transport=bus.transport, user_prefix=None
        )
        return make_store(settings, Mock(), WantedUsers(), lambda: True)

    with two_node_cluster(tmp_path, "{d}") as (owner, other):
        access = admit({"steps": ["paced"]}, broker(**where)).access
        owner.client.execute_command("ACL", "SETUSER", "pool", "on", ">x", *access.rights)
        right, wrong = store_at(owner), store_at(other)
        async with asyncio.TaskGroup() as tasks, Dispatcher(owner.url, **where) as dispatcher:
            results = asyncio.Queue()
            running = [right.run(), wrong.run(), dispatcher.consume_results(results.put)]
            running = [tasks.create_task(each) for each in running]
            await dispatcher.dispatch("paced")
            right.watch(POOL, watch(access, [], 0, 0, resting=True))
            seen = await soon(lambda: right.observation(POOL))
            assert [reading.waiting for reading in seen.queues.values()] == [1]
            assert (await soon(lambda: right.health)).problem is None
            assert "answered MOVED" in (await soon(lambda: wrong.health)).problem.message

            url = f"redis://pool:x@127.0.0.1:{owner.port}"
            options = {"control_prefix": "{d}"} if access.address.control_prefix else {}
            options |= {"redis_url": url, "prefix": "{d}"}
            with owner.client.monitor() as monitor:
                launch("paced", app="tests.apps.flow:worker", **options)
                async with asyncio.timeout(30):
                    assert (await results.get()).status == "completed"
                owner.client.echo("end")
                commands = iter(lambda: monitor.next_command()["command"], "ECHO end")
                declared = {x.split()[2] for x in commands if x.startswith("EVALSHA")}
            assert (declared, owner.client.acl_log()) == ({"1"}, [])
            for each in running:
                each.cancel()
