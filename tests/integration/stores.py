"""What the contract tests open.

A new store joins by giving `Store` its own way to connect, and a Bus for the engine's side.
"""

import json
from dataclasses import replace

from durable_pools.queues.jobs import Action, ClaimRequest, Message, Settlement
from durable_pools.queues.layouts import layout_of
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.redis.connection import Connection
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.transports import TRANSPORTS
from durable_pools.wire.messages import Kind, read_head
from durable_pools.wire.names import Address
from durable_pools.wire.payloads import Limits
from tests.support.proxy import Proxy


class Store:
    """Opens the implementations under test, as a user with a worker's rights and no more."""

    def __init__(self, server, bus, rights, stack):
        self.server, self.bus, self._stack = server, bus, stack
        self.layout, self._transport = layout_of(Address(bus.transport)), TRANSPORTS[bus.transport]
        self.a, self.b = self.layout.task_queue("a"), self.layout.task_queue("b")
        server.client.execute_command("ACL", "SETUSER", "worker", "on", ">secret", *rights)

    def queue(self, instance="py-1", port=None, **options):
        options = replace(LeaseOptions(instance, 60, 1, 2**25, poll_interval=0.01), **options)
        return self._keep(self._transport.queue(self._login(port), [self.a, self.b], options))

    def presence(self, admin=False):
        endpoint = Endpoint.parse(self.server.url) if admin else self._login()
        options = LeaseOptions("py-1", 60, 1, 2**20)
        return self._keep(self._transport.presence(endpoint, self.layout, options))

    def observer(self):
        return self._transport.observer(self._keep(Connection(Endpoint.parse(self.server.url))))

    def proxy(self):
        return self._stack.enter_context(Proxy(self.server.port))

    def bytes_received(self):
        return self.server.client.info("stats")["total_net_input_bytes"]

    def fill(self):
        self.server.client.config_set("maxmemory", 1)

    def stored_limit(self, name):
        return self.server.client.execute_command(
            "GET", f"{self.layout.limit_scope}state:{name}", NEVER_DECODE=True
        )

    def spoil_limit(self, name):
        """Returns words of the error that follows."""
        self.server.client.rpush(f"{self.layout.limit_scope}state:{name}", "not a state")
        return "WRONGTYPE"

    def lose_all_data(self):
        self.server.client.flushall()

    def result(self, job, action=Action.COMPLETE, **fields):
        payload = json.dumps({"runId": run_of(job), **fields}).encode()
        return Settlement(
            action, job, Message(Kind.RESULT, self.layout.queue(Kind.RESULT), payload)
        )

    async def sweep(self, queue):
        """As often as it takes to recover a job. Returns the jobs requeued, and those doomed."""
        requeued, doomed = 0, []
        for _ in range(3):
            self.bus.allow_sweep("a")
            swept = await queue.sweep()
            assert swept.errors == []
            requeued, doomed = requeued + swept.requeued, doomed + swept.doomed
        return requeued, doomed

    def _login(self, port=None):
        return Endpoint.parse(f"redis://worker:secret@127.0.0.1:{port or self.server.port}")

    def _keep(self, opened):
        self._stack.push_async_callback(opened.close)
        return opened


def run_of(job):
    return read_head(job.data, Limits()).run_id


async def claim(queue, count=1):
    reply = await queue.exchange([], [ClaimRequest(queue.queues[0], count)], count)
    assert reply.errors == []
    return reply.jobs


async def settle(queue, *settlements):
    return (await queue.exchange(settlements, [], 0)).outcomes
