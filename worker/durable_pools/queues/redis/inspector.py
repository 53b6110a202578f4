"""What the client tools read in Redis."""

from durable_pools.queues.errors import AclDenied
from durable_pools.queues.layout import Layout
from durable_pools.queues.redis import scripts
from durable_pools.queues.redis.connection import RedisConnection
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.failures import RedisFailures
from durable_pools.queues.redis.observer import RedisObserver
from durable_pools.queues.redis.search import RedisFinder
from durable_pools.wire.status import MAX_HEARTBEAT_BYTES


class RedisInspector:
    """Implements Inspector."""

    def __init__(
        self,
        endpoint: Endpoint,
        observer: type[RedisObserver],
        finder: type[RedisFinder],
        layout: Layout,
    ) -> None:
        self._connection = RedisConnection(endpoint, ping_if_idle=True)
        self._layout = layout
        self.observer = observer(self._connection)
        self.finder = finder(self._connection)
        self.failures = RedisFailures(self._connection)

    async def groups(self) -> set[str]:
        pattern = f"{self._layout.task_queue('*')}*"
        return {key[pattern.index("*") :].partition(":")[0] for key in await self._keys(pattern)}

    async def heartbeats(self) -> dict[str, bytes | int]:
        keys = await self._keys(self._layout.heartbeat_key("*", "*"))
        values = zip(keys, await self.observer.values(keys, MAX_HEARTBEAT_BYTES), strict=True)
        return {key: value for key, value in values if value is not None}

    async def send_replies(self, queue: str, wait: bool) -> list[bytes]:
        replies: list[bytes] = await self._connection.call("LPOP", queue, 1000) or []
        if wait and not replies:
            replies = (await self._connection.call("BLPOP", queue, 0.25, blocking=1) or [])[1:]
        return replies

    async def close(self) -> None:
        await self._connection.close()

    async def _keys(self, pattern: str) -> list[str]:
        # A worker's login may not scan. Asking first leaves no denial in the ACL log.
        if await self._connection.run(scripts.ACL_CHECK, '[["scan", "0"]]') != [1]:
            user = self._connection.username
            raise AclDenied(
                f"the user {user} may not run SCAN, so it cannot list queues or workers"
            )
        return [key async for keys in self.observer.scan(pattern) for key in keys]
