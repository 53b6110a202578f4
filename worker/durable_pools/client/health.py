"""How deep each queue is, and who serves it."""

import json
from collections.abc import Mapping, Sequence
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
    depth: int  # waiting + active + delayed
    waiting: int
    active: int
    delayed: int
    live_workers: tuple[LiveWorker, ...]


async def health(inspector: Inspector, layout: Layout, names: Sequence[str]) -> list[GroupHealth]:
    """One entry for each name or, given none, for each group that has a queue or a worker."""
    prefix_length = len(layout.heartbeat_key("", "")) - 1  # without the colon after the group
    workers: dict[str, dict[str, LiveWorker]] = {}
    for key, value in (await inspector.heartbeats()).items():
        group, _, instance = key[prefix_length:].partition(":")
        on_group = workers.setdefault(group, {})
        if instance != PLACEHOLDER:
            on_group[instance] = _worker(instance, value)
    wanted = [layout.groups(name) for name in names]
    wanted = wanted or [(group,) for group in sorted({*await inspector.groups(), *workers})]
    return await _read(inspector, layout, wanted, workers)


async def depths(inspector: Inspector, layout: Layout, names: Sequence[str]) -> list[GroupHealth]:
    """Like `health`, but with no workers, so the login of a worker of these names is enough."""
    return await _read(inspector, layout, [layout.groups(name) for name in names], {})


async def _read(
    inspector: Inspector,
    layout: Layout,
    wanted: Sequence[tuple[str, ...]],
    workers: Mapping[str, Mapping[str, LiveWorker]],
) -> list[GroupHealth]:
    found = []
    for groups in wanted:
        readings = await inspector.observer.read(
            [Query(layout.task_queue(group)) for group in groups]
        )
        if error := next((each.error for each in readings if each.error), None):
            raise BrokerRefused(f"the queue of {groups[0]} cannot be read: {error}")
        live = {name: each for group in groups for name, each in workers.get(group, {}).items()}
        found.append(
            GroupHealth(
                group=groups[0],
                depth=sum(each.depth for each in readings),
                waiting=sum(each.waiting for each in readings),
                active=sum(each.active for each in readings),
                delayed=sum(each.delayed for each in readings),
                live_workers=tuple(live[name] for name in sorted(live)),
            )
        )
    return found


def _worker(instance: str, value: bytes | int) -> LiveWorker:
    if isinstance(value, int):  # the size of a heartbeat that was too large to read
        return LiveWorker(instance, 0, None)
    heartbeat = read_heartbeat(value)
    status = None if heartbeat.concurrency is None else json.loads(value)["status"]
    return LiveWorker(instance, heartbeat.at_ms, status)
