"""The operator's connections for reading one Redis server."""

from dataclasses import replace

from durable_operator.stores.store import TIMEOUT_SECONDS
from durable_pools.queues.redis.connection import RedisConnection
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.observer import RedisObserver


class RedisObservers:
    """A connection to each database that is in use."""

    def __init__(self, endpoint: Endpoint, kind: type[RedisObserver]) -> None:
        self._endpoint = endpoint
        self._kind = kind
        self._observers: dict[int, RedisObserver] = {}

    def of(self, database: int) -> RedisObserver:
        if database not in self._observers:
            connection = RedisConnection(replace(self._endpoint, db=database), TIMEOUT_SECONDS)
            self._observers[database] = self._kind(connection)
        return self._observers[database]

    async def close(self) -> None:
        for observer in list(self._observers.values()):
            await observer.connection.close_when_idle()
