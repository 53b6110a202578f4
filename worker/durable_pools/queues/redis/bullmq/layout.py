"""BullMQ's keys."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from durable_pools.queues.layout import QUEUE_NAMES
from durable_pools.queues.redis.layout import RedisLayout, commands
from durable_pools.wire.messages import Kind
from durable_pools.wire.names import DEFAULT, token

# Every command that our scripts or BullMQ's own name, even on rare branches: a script that is
# denied halfway is not rolled back.
# CLIENT SETINFO is absent because Redis 7.0 refuses the whole user.
_COMMANDS = commands("""
    del exists get set incr pttl pexpire persist
    hget hgetall hmget hmset hset hdel hincrby hexists hstrlen
    lpush rpush rpop llen lindex lpos lrange lrem ltrim rpoplpush
    sadd scard smembers srem xadd xtrim
    zadd zcard zscore zpopmin zrange zrevrange zrangebyscore zrevrangebyscore
    zrem zremrangebyscore zremrangebyrank
    time ping evalsha script|load bzpopmin blpop lpop zcount publish subscribe
""")


@dataclass(frozen=True)
class BullLayout(RedisLayout):
    # An AdonisJS engine that has a namespace also writes it as the partition. NestJS does not.
    namespace_as_partition: bool = True

    reads_heartbeat_keys = True
    queues_beats = False
    _waiting_keys = re.compile(r"(()bull:([^:]+?)-tasks-([^:]+):)(?:wait|paused|prioritized)")

    def tokens(self, name: str) -> tuple[str, ...]:
        return tuple(token(name, partition) for partition in self._partitions)

    def exclusive_tokens(self, name: str) -> tuple[str, ...]:
        """A pool with no partition may run beside one whose partition is its namespace's name."""
        return self.tokens(name)[:1]

    @property
    def _partitions(self) -> tuple[str, ...]:
        partition, namespace = self.address.partition, self.address.namespace
        is_doubled = self.namespace_as_partition and partition == DEFAULT != namespace
        return (partition, namespace) if is_doubled else (partition,)

    @property
    def reply_channel(self) -> str:
        return f"{self.address.effective_prefix}-run-reply"

    def tenant_channel(self, tenant: str) -> str:
        return f"{self.address.effective_prefix}-tenant-events-{tenant}"

    @property
    def beat_channel(self) -> str:
        return f"{self.address.effective_prefix}-heartbeat"

    def task_queue(self, token: str) -> str:
        return self._named(f"tasks-{token}")

    def waiting_key(self, token: str) -> str:
        return f"{self.task_queue(token)}wait"

    def _named(self, name: str) -> str:
        return f"bull:{self.address.effective_prefix}-{name}:"

    def _worker_basics(self) -> Iterable[str]:
        return [*_COMMANDS, f"&{self.beat_channel}"]

    def _engine_basics(self) -> Iterable[str]:
        queues = ("tasks-*", *(name for kind, name in QUEUE_NAMES.items() if kind != Kind.BEAT))
        return [
            *self._worker_basics(),
            *commands("info scan mget eval script|exists unsubscribe client|setname multi exec"),
            *commands("type quit"),
            *commands("rename lset hlen sismember"),  # BullMQ's pause, clean and dependency counts
            *(f"~{self._named(name)}*" for name in queues),
            f"&{self.reply_channel}",
            f"&{self.tenant_channel('*')}",
        ]

    def _tenant_basics(self) -> Iterable[str]:
        return [
            f"&{each}" for each in (self.reply_channel, *map(self.tenant_channel, self._partitions))
        ]

    def _producer_rights(self, queue: str) -> Iterable[str]:
        return [
            f"%W~{queue}[0-9]*",  # the jobs themselves
            *(f"~{queue}{suffix}" for suffix in ("wait", "meta", "id", "events", "marker")),
            f"%R~{queue}active",
            f"%W~{queue}paused",
        ]
