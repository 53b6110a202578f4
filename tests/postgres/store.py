"""How the contract tests reach PostgreSQL."""

from dataclasses import replace

from durable_pools.queues.layouts import layout_of
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.postgres.connection import Connection
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.postgres.observer import PostgresObserver
from durable_pools.queues.postgres.presence import PostgresPresence
from durable_pools.queues.postgres.queue import PostgresQueue
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.wire.names import POSTGRES, Address
from tests.integration.stores import Store
from tests.support.postgres_server import WORKER_KEYS
from tests.support.proxy import Proxy


class PostgresContractStore(Store):
    def __init__(self, database, bus, control_plane, stack):
        self.database, self.bus, self._stack = database, bus, stack
        self.layout = layout_of(Address("adonis-queue", store=POSTGRES))
        self.a, self.b = self.layout.task_queue("a"), self.layout.task_queue("b")
        self._redis, self._counted = Endpoint.parse(control_plane.url), None

    def queue(self, instance="py-1", port=None, **options):
        options = replace(LeaseOptions(instance, 60, 1, 2**25, poll_interval=0.01), **options)
        return self._keep(PostgresQueue(self._login(port), [self.a, self.b], options))

    def presence(self, admin=False):
        self._counted = self._counted or self.proxy()
        options, login = LeaseOptions("py-1", 60, 1, 2**20), self._login(self._counted.port)
        return self._keep(PostgresPresence(login, self._redis, self.layout, options))

    def observer(self):
        return PostgresObserver(self._keep(Connection(self._login())))

    def proxy(self):
        return self._stack.enter_context(Proxy(self.database.server.port))

    def bytes_received(self):
        return self._counted.request_bytes

    def stored_limit(self, name):
        row = f"{self.layout.limit_scope}{name}"
        return self.database("SELECT data FROM {jobs} WHERE id = %s", row)[0][0]

    def spoil_limit(self, name):
        row = f"{self.layout.limit_scope}{name}", "durable:durable-pools"
        values = "%s, %s, 'completed', 'not a state', 9e15"
        self.database(
            f"INSERT INTO {{jobs}} (id, queue, status, data, acquired_at) VALUES ({values})", *row
        )
        return "not one that a worker wrote"

    def lose_all_data(self):
        self.database(f"TRUNCATE {{jobs}}, {WORKER_KEYS}")

    def _login(self, port=None):
        return Database.parse(self.database.worker_url(port))
