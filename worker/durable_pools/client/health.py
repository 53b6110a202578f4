"""How deep each queue is, and who serves it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.layout import Layout
from durable_pools.queues.protocols import Inspector
from durable_pools.queues.readings import Query
from durable_pools.wire.messages import Json
from durable_pools.wire.names import PLACEHOLDER
from durable_pools.wire.status import read_heartbeat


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


async def health(inspector: Inspector, layout: Layout, names: Sequence[str]) -> list[GroupHealth]:
    """With no names, of each token that has a queue or a worker."""
    start = len(layout.heartbeat_key("", "")) - 1
    workers: dict[str, dict[str, LiveWorker]] = {}
    for key, value in (await inspector.heartbeats()).items():
        token, _, instance = key[start:].partition(":")
        on_token = workers.setdefault(token, {})
        if instance != PLACEHOLDER:
            on_token[instance] = _worker(instance, value)
    groups = [layout.tokens(name) for name in names]
    groups = groups or [(token,) for token in sorted({*await inspector.tokens(), *workers})]

    found = []
    for tokens in groups:
        readings = await inspector.observer.read(
            [Query(layout.task_queue(token)) for token in tokens]
        )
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
