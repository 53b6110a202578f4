"""What the contract tests open, on whichever store they are running."""

import json
from dataclasses import replace

from durable_pools.queues.jobs import Action, ClaimRequest, Message, Settlement
from durable_pools.queues.options import LeaseOptions
from durable_pools.wire.messages import Kind, read_head
from durable_pools.wire.payloads import PayloadBounds

OPTIONS = LeaseOptions(instance="py-1", lease=60, max_stalls=1, max_bytes=2**25, poll_interval=0.01)


class Store:
    """Opens the implementations under test, with the rights of a worker of the steps a and b."""

    def __init__(self, site, stack):
        self.site, self.bus, self.layout, self._stack = site, site.bus, site.layout, stack
        self.a, self.b = self.layout.task_queue("a"), self.layout.task_queue("b")
        self._rights = self.layout.worker_rights(["a", "b"], [])

    def queue(self, instance="py-1", port=None, **options):
        options = replace(OPTIONS, instance=instance, **options)
        return self._keep(self._backend(self._rights, port).queue([self.a, self.b], options))

    def presence(self, admin=False, port=None):
        return self._keep(self._backend(None if admin else self._rights, port).presence(OPTIONS))

    def observer(self):
        return self.site.observer(self._keep)

    def inspector(self):
        return self._keep(self._backend(self._rights, None).inspector())

    def proxy(self):
        return self._stack.enter_context(self.site.proxy())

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

    def _backend(self, rights, port):
        return self.site.backend(rights, port)

    def _keep(self, opened):
        self._stack.push_async_callback(opened.close)
        return opened


def run_of(job):
    return read_head(job.data, PayloadBounds()).run_id


async def claim(queue, count=1):
    reply = await queue.exchange([], [ClaimRequest(queue.queues[0], count)], count)
    assert reply.errors == []
    return reply.jobs


async def settle(queue, *settlements):
    return (await queue.exchange(settlements, [], 0)).outcomes
