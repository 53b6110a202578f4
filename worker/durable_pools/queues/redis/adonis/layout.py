"""The adapter's keys."""

import re
from collections.abc import Iterable
from dataclasses import replace

from durable_pools.queues.redis.layout import RedisLayout, commands
from durable_pools.wire.messages import Json, Kind
from durable_pools.wire.names import DEFAULT, DEFAULT_PREFIX, Address, token

_COMMANDS = commands("""
    exists set del pexpire rpush blpop lpop hget hset hdel hgetall hlen hrandfield
    zadd zrem zcard zcount zpopmin zrangebyscore ping evalsha script|load publish subscribe
    time hstrlen
""")


class AdonisLayout(RedisLayout):
    reads_heartbeat_keys = False  # they are rows of its database, which it learns of by a queue
    queues_beats = True
    _waiting_keys = re.compile(r"((.*)jobs::([^:]+):tasks:([^:]+)::)pending")

    def tokens(self, name: str) -> tuple[str, ...]:
        """A namespaced engine also writes its namespace as the partition. Later ones may not."""
        own = token(name, self.tenant), token(name, self.address.partition)
        return tuple(dict.fromkeys(own))

    @property
    def tenant(self) -> str:
        address = self.address
        return address.namespace if address.partition == DEFAULT else address.partition

    @property
    def control_channel(self) -> str:
        return f"{self.address.control_prefix or DEFAULT_PREFIX}-control"

    @property
    def registrations(self) -> str:
        return self._named("inbox-registrations")

    def inbox(self, instance: str, for_events: bool) -> str:
        return self._named(f"{'tenant-events' if for_events else 'run-replies'}:{instance}")

    def kept_apart(self, key_prefix: str | None, control_prefix: str | None) -> Address:
        """Left to itself, the engine gives every namespace the same control channel."""
        control_prefix = control_prefix or self.address.effective_prefix
        return replace(self.address, key_prefix=key_prefix or "", control_prefix=control_prefix)

    def return_address(self, instance: str) -> Json:
        return {"replyTo": instance}

    def task_queue(self, token: str) -> str:
        return self._named(f"tasks:{token}")

    def waiting_key(self, token: str) -> str:
        return f"{self.task_queue(token)}pending"

    @property
    def _root(self) -> str:
        return f"{self.address.key_prefix}jobs::{self.address.effective_prefix}:"

    def _named(self, name: str) -> str:
        return f"{self._root}{name}::"

    def _worker_basics(self) -> Iterable[str]:
        return [
            *_COMMANDS,
            *self._producer_rights(self.queue(Kind.BEAT)),
            f"%W~{self.registrations}data",
            f"~{self.registrations}pending",  # only ids, to clear out stale advertisements
        ]

    def _engine_basics(self) -> Iterable[str]:
        more = commands("""
            eval script|exists multi exec info scan get mget quit unsubscribe client|setname
            hexists hmget hvals hkeys hincrby zscore zrange zrevrange zremrangebyscore
            zremrangebyrank bzpopmin expire pttl
        """)
        return [*_COMMANDS, *more, f"~{self._root}*"]

    def _tenant_basics(self) -> Iterable[str]:
        return [f"~{self.inbox('*', for_events)}*" for for_events in (False, True)]

    def _producer_rights(self, queue: str) -> Iterable[str]:
        return [f"%W~{queue}data", f"%W~{queue}pending"]
