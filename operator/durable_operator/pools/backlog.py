"""What the operator does for a pool's waiting jobs. `durable_pools.queues.backlog` says why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from durable_operator.model.identity import Access
from durable_pools.queues.layout import Layout
from durable_pools.wire.control import ControlSource
from durable_pools.wire.messages import Kind


@dataclass(frozen=True, slots=True, kw_only=True)
class BacklogWatch:
    layout: Layout
    groups: Mapping[str, str]  # by task queue
    sources: Mapping[ControlSource, Sequence[str]]  # each channel, with the queues that it is about
    is_over_quota: bool = False  # its namespace is, so most of its records of failures must go

    @property
    def shared_queues(self) -> list[str]:
        """The namespace's own queues in which we leave jobs that may fail."""
        return [self.layout.queue(kind) for kind in (Kind.RESULT, Kind.DECISION, Kind.START_RUN)]


@lru_cache(maxsize=4096)
def backlog_watch(
    access: Access, other_channels: frozenset[str], is_over_quota: bool = False
) -> BacklogWatch:
    """`other_channels` are those that the broker grants the pool, besides its namespace's own."""
    layout = access.layout
    groups = {
        layout.task_queue(each): each for name in access.names for each in layout.groups(name)
    }
    sources: dict[ControlSource, list[str]] = {}
    for queue, group in groups.items():
        own, *others = layout.control_sources(group)
        for source in (own, *(each for each in others if each.channel in other_channels)):
            sources.setdefault(source, []).append(queue)
    return BacklogWatch(layout=layout, groups=groups, sources=sources, is_over_quota=is_over_quota)
