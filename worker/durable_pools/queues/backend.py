"""Chooses the store, and joins it to any second server that the worker has been given.

Each driver is slow to import, and PostgreSQL's is an optional extra, so only those that are needed
are imported.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module

from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.protocols import Backend, ControlPlane
from durable_pools.queues.servers import Servers


def load_drivers(servers: Servers) -> None:
    """Imports what `backend_of` will need, for a worker that is waiting for its app anyway."""
    for server in filter(None, (servers.queues, servers.control_plane, servers.worker_keys)):
        import_module(f"durable_pools.queues.{server.store}.backend")


def backend_of(servers: Servers, layout: Layout) -> Backend:
    if isinstance(servers.queues, Database):
        from durable_pools.queues.postgres.backend import PostgresBackend

        return PostgresBackend(servers.queues, layout, _control_plane(servers, layout))
    from durable_pools.queues.redis.backend import RedisBackend

    backend = RedisBackend(servers.queues, layout)
    if servers.worker_keys is None:
        return backend
    from durable_pools.queues.postgres.second_server import WithWorkerKeys

    return WithWorkerKeys(backend, servers.worker_keys, layout)


def _control_plane(
    servers: Servers, layout: Layout
) -> Callable[[LeaseOptions], ControlPlane] | None:
    if servers.control_plane is None:
        return None
    from durable_pools.queues.redis.control import RedisControlPlane

    endpoint = replace(servers.control_plane, slot_key=layout.slot_key)
    return partial(RedisControlPlane, endpoint, layout.control_channel)
