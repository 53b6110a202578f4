"""Where a test's queues are: one transport on one store.

A test that uses the fixture `bus`, `site`, `launch` or `store` runs once for each of STORES, unless
it has one of the marks below. The store in memory is for the contract tests alone, since no other
process can reach it. A new store needs a Bus, a Site and an entry in tests/conftest.py.
"""

from itertools import count

import pytest

from durable_pools.queues.backend import backend_of
from durable_pools.queues.layouts import layout_of
from durable_pools.settings import Settings
from durable_pools.wire.names import POSTGRES, REDIS, Address
from tests.support.postgres_server import WORKER_KEYS
from tests.support.proxy import Proxy

STORES = ("bullmq", "adonis-queue", "postgres")  # the first two are on Redis

MEMORY = "memory"

in_memory_too = pytest.mark.stores(*STORES, MEMORY)
on_servers = pytest.mark.stores(*STORES)
on_redis = pytest.mark.stores("bullmq", "adonis-queue")
on_adonis = pytest.mark.stores("adonis-queue", "postgres")
on_one_store = pytest.mark.stores("bullmq")  # for what happens inside a worker, whatever the store


class Site:
    """`server` is a Redis. It carries the control messages, even if it does not hold the queues."""

    def __init__(self, bus, server):
        self.bus, self.server = bus, server
        self.layout = self.layout_at()

    def layout_at(self, **address):
        return layout_of(Address(self.bus.transport, **{"store": self.store} | address))

    def backend(self, rights, port):
        return backend_of(Settings(**self.settings(rights, port)).servers, self.layout)

    def observer(self, keep):
        return keep(self.backend(None, None).inspector()).observer

    def proxy(self):
        return Proxy(self.port)

    def denials(self):
        return self.server.client.acl_log()


class RedisSite(Site):
    store = REDIS
    spoilt_limit_error = "WRONGTYPE"

    def __init__(self, bus, server):
        super().__init__(bus, server)
        self.port = server.port
        self._users = count()

    def settings(self, rights=None, port=None):
        """A worker's settings, with a new login that has just these rights, or else every right."""
        login = ""
        if rights is not None:
            user = f"worker-{next(self._users)}"
            self.server.client.execute_command("ACL", "SETUSER", user, "on", ">secret", *rights)
            self.server.client.acl_save()
            login = f"{user}:secret@"
        url = f"redis://{login}127.0.0.1:{port or self.port}"
        return {"redis_url": url, "transport": self.bus.transport}

    def put_directives(self, names, text):
        self.server.client.hset(self.layout.directives_key(names), "json", text)

    def stored_limit(self, name):
        key = f"{self.layout.limit_scope}state:{name}"
        return self.server.client.execute_command("GET", key, NEVER_DECODE=True)

    def spoil_limit(self, name):
        self.server.client.rpush(f"{self.layout.limit_scope}state:{name}", "not a state")

    def lose_all_data(self):
        self.server.client.flushall()


class PostgresSite(Site):
    store = POSTGRES
    spoilt_limit_error = "not one that a worker wrote"

    def __init__(self, bus, server):
        super().__init__(bus, server)
        self.port = bus.sql.server.port

    def settings(self, rights=None, port=None):
        """Every login is the role that has just the grants in the manual."""
        urls = {"database_url": self.bus.sql.worker_url(port), "redis_url": self.server.url}
        return urls | {"transport": self.bus.transport}

    def put_directives(self, names, text):
        self._put(self.layout.directives_key(names), text)

    def stored_limit(self, name):
        row = self.layout.limit_scope + name
        return self.bus.sql("SELECT data FROM {jobs} WHERE id = %s", row)[0][0]

    def spoil_limit(self, name):
        self._put(self.layout.limit_scope + name, "not a state")

    def lose_all_data(self):
        self.bus.sql(f"TRUNCATE {{jobs}}, {WORKER_KEYS}")

    def _put(self, key, text):
        self.bus.sql(
            "INSERT INTO {jobs} (id, queue, status, data, acquired_at) "
            "VALUES (%s, 'durable:durable-pools', 'completed', %s, 9e15) "
            "ON CONFLICT (id, queue) DO UPDATE SET data = excluded.data",
            *(key, text),
        )
