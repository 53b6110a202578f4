"""Opens the implementation of each protocol that suits a transport and its servers.

The PostgreSQL driver is an extra, and slow to import, so it is imported only where it is used.
"""

from collections.abc import Sequence

from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.protocols import Feed, Inspector, Presence, Queue
from durable_pools.queues.redis.inspector import RedisInspector
from durable_pools.queues.servers import Servers
from durable_pools.queues.transports import TRANSPORTS


class Backend:
    def __init__(self, servers: Servers, layout: Layout) -> None:
        self._servers = servers
        self._layout = layout
        self._on_redis = TRANSPORTS[layout.address.transport]

    def queue(self, queues: Sequence[str], options: LeaseOptions) -> Queue:
        if isinstance(server := self._servers.queues, Database):
            from durable_pools.queues.postgres.queue import PostgresQueue

            return PostgresQueue(server, queues, options)
        return self._on_redis.queue(server, queues, options)

    def presence(self, options: LeaseOptions) -> Presence:
        if isinstance(server := self._servers.queues, Database):
            from durable_pools.queues.postgres.presence import PostgresPresence

            return PostgresPresence(server, self._servers.control_plane, self._layout, options)
        if database := self._servers.worker_keys:
            from durable_pools.queues.postgres.presence import PresenceWithWorkerKeys

            return PresenceWithWorkerKeys(database, server, self._layout, options)
        return self._on_redis.presence(server, self._layout, options)

    def tenant_feed(self, options: LeaseOptions, tenant: str | None) -> Feed:
        """A tenant's live events or, given no tenant, the replies to this instance's requests."""
        if isinstance(server := self._servers.queues, Database):
            from durable_pools.queues.postgres.inbox import PostgresInbox

            return PostgresInbox(server, self._layout, options, tenant)
        return self._on_redis.tenant_feed(server, self._layout, options, tenant)

    def inspector(self) -> Inspector:
        if isinstance(server := self._servers.queues, Database):
            from durable_pools.queues.postgres.inspector import PostgresInspector

            return PostgresInspector(server, self._layout)
        if database := self._servers.worker_keys:
            from durable_pools.queues.postgres.inspector import InspectorWithWorkerKeys

            return InspectorWithWorkerKeys(database, server, self._on_redis.observer, self._layout)
        return RedisInspector(server, self._on_redis.observer, self._layout)
