"""How deep each queue is, and who serves it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.readings import Query
from durable_pools.queues.redis.layout import RedisLayout
from durable_pools.queues.redis.observer import RedisObserver
from durable_pools.wire.messages import Json
from durable_pools.wire.names import PLACEHOLDER
from durable_pools.wire.status import MAX_HEARTBEAT_BYTES, read_heartbeat


@dataclass(frozen=True)
class LiveWorker:
    instance_id: str
    last_beat_at: int  # in milliseconds since 1970
    status: Json | None  # its WorkerStatus


@dataclass(frozen=True)
class GroupHealth:
    group: str
    depth: int  # the next three together
    waiting: int
    active: int
    delayed: int
    live_workers: tuple[LiveWorker, ...]


async def all_groups(observer: RedisObserver, layout: RedisLayout) -> list[str]:
    """The tokens that have a queue or a worker."""
    tokens = set()
    for pattern in (f"{layout.task_queue('*')}*", layout.heartbeat_key("*", "*")):
        start = pattern.index("*")
        async for keys in observer.scan(pattern):
            tokens |= {key[start:].partition(":")[0] for key in keys}
    return sorted(tokens)


async def health(
    observer: RedisObserver, layout: RedisLayout, groups: Sequence[Sequence[str]]
) -> list[GroupHealth]:
    """Each group is the tokens that one name is served under."""
    start = len(layout.heartbeat_key("", "")) - 1
    keys = [key async for some in observer.scan(layout.heartbeat_key("*", "*")) for key in some]
    workers: dict[str, dict[str, LiveWorker]] = {}
    for key, value in zip(keys, await observer.values(keys, MAX_HEARTBEAT_BYTES), strict=True):
        token, _, instance = key[start:].partition(":")
        if value is not None and instance != PLACEHOLDER:
            workers.setdefault(token, {})[instance] = _worker(instance, value)

    found = []
    for tokens in groups:
        readings = await observer.read([Query(layout.task_queue(token)) for token in tokens])
        if error := next((each.error for each in readings if each.error), None):
            raise BrokerRefused(f"the queue of {tokens[0]} cannot be read: {error}")
        parts = ("depth", "waiting", "active", "delayed")
        depth, waiting, active, delayed = (sum(getattr(r, p) for r in readings) for p in parts)
        live = {name: each for token in tokens for name, each in workers.get(token, {}).items()}
        in_order = tuple(live[name] for name in sorted(live))
        found.append(GroupHealth(tokens[0], depth, waiting, active, delayed, in_order))
    return found


def _worker(instance: str, value: bytes | int) -> LiveWorker:
    if isinstance(value, int):  # the size of a heartbeat that was too large to read
        return LiveWorker(instance, 0, None)
    heartbeat = read_heartbeat(value)
    status = None if heartbeat.limit is None else json.loads(value)["status"]
    return LiveWorker(instance, heartbeat.at_ms, status)
