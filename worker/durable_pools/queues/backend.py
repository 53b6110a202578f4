"""Chooses the store, and joins it to any second server that the worker has been given.

The PostgreSQL driver is an optional extra and is slow to import, so it is imported only if needed.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from durable_pools.queues.layout import Layout
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.protocols import Backend, ControlPlane
from durable_pools.queues.redis.backend import RedisBackend
from durable_pools.queues.redis.control import RedisControlPlane
from durable_pools.queues.servers import Servers


def backend_of(servers: Servers, layout: Layout) -> Backend:
    if isinstance(servers.queues, Database):
        from durable_pools.queues.postgres.backend import PostgresBackend

        return PostgresBackend(servers.queues, layout, _control_plane(servers, layout))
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
    endpoint = replace(servers.control_plane, slot_key=layout.slot_key)
    return partial(RedisControlPlane, endpoint, layout.control_channel)
