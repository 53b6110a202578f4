"""Opens the PostgreSQL implementation of each protocol."""

from collections.abc import Callable, Sequence

from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.postgres.inbox import PostgresInbox
from durable_pools.queues.postgres.inspector import PostgresInspector
from durable_pools.queues.postgres.presence import PostgresPresence
from durable_pools.queues.postgres.queue import PostgresQueue
from durable_pools.queues.postgres.sharing import ConnectionGroup
from durable_pools.queues.protocols import ControlPlane, Feed, Inspector, Presence, Queue


class PostgresBackend:
    """Implements Backend."""

    def __init__(
        self,
        database: Database,
        layout: Layout,
        open_control_plane: Callable[[LeaseOptions], ControlPlane] | None,
    ) -> None:
        """PostgreSQL carries no control messages."""
        self._database = database
        self._connections = ConnectionGroup(database)
        self._layout = layout
        self._open_control_plane = open_control_plane

    def queue(self, queues: Sequence[str], options: LeaseOptions) -> Queue:
        return PostgresQueue(self._connections, queues, options)

    def presence(self, options: LeaseOptions) -> Presence:
        return PostgresPresence(
            self._connections, self.control_plane(options), self._layout, options
        )

    def control_plane(self, options: LeaseOptions) -> ControlPlane | None:
        return self._open_control_plane(options) if self._open_control_plane else None

    def tenant_feed(self, options: LeaseOptions, tenant: str | None) -> Feed:
        return PostgresInbox(self._database, self._layout, options, tenant)

    def inspector(self) -> Inspector:
        return PostgresInspector(self._database, self._layout)
