"""The servers that a worker or a client has been given."""

from dataclasses import dataclass

from durable_pools.queues.postgres.database import Database
from durable_pools.queues.redis.endpoint import Endpoint

# Where a store is, with a login to it. Both classes have these members, so that code which only
# passes a server on need not ask which store it is:
#
#   store, product        its name in an Address, and its name in a message
#   url, url_setting      its whole URL, and the worker's setting that takes it
#   other_settings        the worker's other settings that lead to it
#   pem_files             the worker's settings that name a PEM file, and each file's name
#   connection_fields()   all that another program needs to connect, for a Secret
#   location              equal for two servers that certainly hold the same queues
#   db, in_database()     its numbered database
#   username, password, has_default_user, ca_text
QueueServer = Endpoint | Database


@dataclass(frozen=True, slots=True, kw_only=True)
class Servers:
    queues: QueueServer
    control_plane: Endpoint | None  # the Redis that carries cancellations and live events
    worker_keys: Database | None  # the database in which the AdonisJS engine lists its workers

    @property
    def product(self) -> str:
        """What holds the queues, for a message."""
        return self.queues.product

    def __str__(self) -> str:
        if self.control_plane is None:
            return f"{self.queues}, with no Redis and so no cancellations"
        return str(self.queues)
