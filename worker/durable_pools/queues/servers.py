"""The servers that a worker or a client has been given."""

from dataclasses import dataclass

from durable_pools.queues.postgres.database import Database
from durable_pools.queues.redis.endpoint import Endpoint

QueueServer = Endpoint | Database  # what can hold queues, with a login to it


@dataclass(frozen=True, slots=True)
class Servers:
    queues: QueueServer
    control_plane: Endpoint | None  # the Redis that carries cancellations and live events
    worker_keys: Database | None  # the database in which the engine lists its workers

    @property
    def product(self) -> str:
        """What holds the queues, for a message."""
        return "PostgreSQL" if isinstance(self.queues, Database) else "Redis"

    def __str__(self) -> str:
        if self.control_plane is None:
            return f"{self.queues}, with no Redis and so no cancellations"
        return str(self.queues)
