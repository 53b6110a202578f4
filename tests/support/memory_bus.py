"""The engine's side of a store in memory, and its site. Only contract tests can use them."""

import json
from contextlib import contextmanager

from durable_pools.queues.errors import BrokerError
from durable_pools.queues.layouts import layout_of
from durable_pools.queues.memory.backend import MemoryBackend
from durable_pools.queues.memory.store import MemoryStore, direct_link
from durable_pools.wire.messages import Kind
from durable_pools.wire.names import Address
from tests.support.bus import Bus


class MemoryBus(Bus):
    def __init__(self):
        super().__init__(None)
        self.store, self.layout = MemoryStore(), layout_of(Address())

    def queue(self, group):
        return self.layout.task_queue(group)

    def push_to(self, queue, data, priority=None, delay_ms=0):
        self.store.add(queue, data.encode(), priority or 0, delay_ms)

    def flood(self, group, tasks):
        for data in tasks:
            self.push(group, data)

    def results(self):
        return [json.loads(job.data) for job in self._results().waiting()]

    def result_count(self):
        return len(self._results())

    def beats(self):
        heard = []
        self.store.listeners[self.layout.queue(Kind.BEAT)].append(heard.append)
        return lambda: list(map(json.loads, heard))

    def heartbeats(self, group):
        keys = [
            x for x in self.store.live_keys() if x.startswith(self.layout.heartbeat_key(group, ""))
        ]
        return [json.loads(self.store.get(key)) for key in keys]

    def descriptor(self, group, instance):
        value = self.store.get(self.layout.descriptor_key(group, instance))
        return value and json.loads(value)

    def waiting(self, group):
        return len(self.store.queues[self.queue(group)])

    def active(self, group):
        return len(self.store.queues[self.queue(group)].active)

    def failed_in(self, queue):
        return [(data.decode(), reason) for data, reason in self.store.queues[queue].failed]

    def expire_lease(self, group, job):
        self.store.queues[self.queue(group)].jobs[job].lease_ends_ms = 0

    def allow_sweep(self, group):
        """Nothing holds a sweep back."""

    @contextmanager
    def results_refused(self):
        self.store.refusing.add(self.layout.queue(Kind.RESULT))
        yield
        self.store.refusing.clear()

    def break_queue(self, group):
        self.store.refusing.add(self.queue(group))

    def _results(self):
        return self.store.queues[self.layout.queue(Kind.RESULT)]


class LossyLink:
    """Stands in for a Proxy. Its `port` is itself."""

    def __init__(self):
        self.port, self.lose_reply_with = self, None

    async def __call__(self, operation):
        reply = await direct_link(operation)
        if self.lose_reply_with and self.lose_reply_with.decode() in repr(reply):
            self.lose_reply_with = None
            raise BrokerError("the reply was lost")
        return reply


class MemorySite:
    def __init__(self, bus):
        self.bus, self.layout = bus, bus.layout

    def backend(self, _rights, port):
        return MemoryBackend(self.bus.store, self.layout, port or direct_link)

    def observer(self, _keep):
        return self.backend(None, None).observer()

    @contextmanager
    def proxy(self):
        yield LossyLink()

    def stored_limit(self, name):
        return repr(self.bus.store.limits[self.layout.limit_scope].states[name])

    def lose_all_data(self):
        for key in self.bus.store.live_keys():
            self.bus.store.remove(key)

    def denials(self):
        return []
