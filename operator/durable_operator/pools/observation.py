"""What to read from a pool's store, and what was read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from durable_operator.model.identity import Access
from durable_operator.model.objects import Pod
from durable_pools.queues.layout import Layout
from durable_pools.queues.readings import Holder, LimitQuery, LimitReading, Query, QueueReading
from durable_pools.wire.directives import Directives
from durable_pools.wire.messages import Kind
from durable_pools.wire.names import PLACEHOLDER, pod_instance
from durable_pools.wire.status import MAX_HEARTBEAT_BYTES, Heartbeat

# A pool with very many pods and names has a lower limit for each heartbeat, down to the least.
_ALL_HEARTBEATS_BYTES = 8 * 2**20
_LEAST_HEARTBEAT_BYTES = 2**11


class Placeholder(NamedTuple):
    """The keys that stand in for the workers of one workflow."""

    heartbeat_key: str
    descriptor_key: str
    workflow: str


@dataclass(frozen=True, slots=True)
class Watch:
    database: int
    queries: tuple[Query, ...]
    heartbeat_keys: tuple[str, ...] = ()
    starting_keys: tuple[str, ...] = ()
    placeholders: tuple[Placeholder, ...] = ()
    resting: bool = False  # the pool has no pods and no jobs, so only a new job is of interest
    descriptor_key: str | None = None  # of a working pod, for the placeholders to copy
    limits: tuple[LimitQuery, ...] = ()

    @property
    def heartbeat_limit(self) -> int:
        """The most bytes that are read of one heartbeat."""
        share = _ALL_HEARTBEATS_BYTES // max(len(self.heartbeat_keys), 1)
        return min(max(share, _LEAST_HEARTBEAT_BYTES), MAX_HEARTBEAT_BYTES)

    def with_workers_of(self, other: "Watch") -> "Watch":
        """This watch, and also the other's queues and its workers' keys."""
        return replace(
            self,
            queries=tuple(dict.fromkeys(self.queries + other.queries)),
            heartbeat_keys=tuple(dict.fromkeys(self.heartbeat_keys + other.heartbeat_keys)),
            starting_keys=tuple(dict.fromkeys(self.starting_keys + other.starting_keys)),
        )

    def is_answered_by(self, seen: "Observation | None") -> bool:
        return seen is not None and all(query.queue in seen.queues for query in self.queries)


@dataclass(frozen=True, slots=True)
class Observation:
    at: float
    queues: Mapping[str, QueueReading]
    heartbeats: Mapping[str, Heartbeat] = field(default_factory=dict)  # by key
    starting: frozenset[str] = frozenset()  # the starting keys that exist
    asked: frozenset[str] = frozenset()  # the heartbeat keys that were looked for
    oversized: Mapping[str, int] = field(default_factory=dict)  # the sizes of those not read
    limits: Mapping[str, LimitReading] = field(default_factory=dict)  # by name


@dataclass(frozen=True, slots=True)
class DeadWorkers:
    """Workers whose containers have ended, so their jobs need not wait for their leases to."""

    holders: frozenset[Holder]
    database: int
    queues: tuple[str, ...]
    max_stalls: int | None
    limit_scope: str

    @classmethod
    def of(
        cls, holders: frozenset[Holder], access: Access, max_stalls: int | None
    ) -> "DeadWorkers":
        queues = tuple(access.task_queues())
        return cls(holders, access.database, queues, max_stalls, access.layout.limit_scope)


@dataclass(frozen=True, slots=True)
class Direction:
    """What a pool's workers are to be told, and where each of its releases looks for it."""

    database: int
    keys: frozenset[str]
    directives: Directives


def tokens_by_name(access: Access) -> dict[str, tuple[str, ...]]:
    """Names such as a:b and a-b have the same tokens. Only the first of those is kept."""
    layout = access.layout
    first = {layout.tokens(name): name for name in reversed(access.names)}
    return {name: tokens for tokens, name in reversed(first.items())}


def heartbeat_key(layout: Layout, tokens: tuple[str, ...], pod: Pod) -> str:
    return layout.heartbeat_key(tokens[0], pod_instance(pod.name))


def starting_key(access: Access, pod: Pod) -> str:
    layout = access.layout
    return layout.starting_key(layout.tokens(access.names[0])[0], pod_instance(pod.name))


def watch(access: Access, pods: Iterable[Pod], ahead: float, peer: float, resting: bool) -> Watch:
    """`ahead` is how soon a delayed job must be due to count. `peer` is peerStallThreshold."""
    layout, tokens = access.layout, tokens_by_name(access).values()
    queues = [layout.task_queue(token) for each in tokens for token in each]
    if not resting:
        queues.append(layout.queue(Kind.RESULT))
    running = [pod for pod in pods if pod.running_since is not None]
    workflows = access.workflows if layout.reads_heartbeat_keys else ()
    return Watch(
        access.database,
        tuple(Query(queue, round(ahead) * 1000, round(peer * 1000)) for queue in queues),
        tuple(heartbeat_key(layout, each, pod) for pod in running for each in tokens),
        tuple(starting_key(access, pod) for pod in running if not pod.ready),
        # Kept while pods run too: a pod can leave faster than its absence could be noticed.
        tuple(_placeholder(layout, w, token) for w in workflows for token in layout.tokens(w)),
        resting,
    )


def describing(watch: Watch, access: Access, pods: Sequence[Pod]) -> Watch:
    """The watch, with its placeholders to be described as the first of these working pods is."""
    if not (pods and watch.placeholders):
        return watch
    token = access.layout.tokens(access.workflows[0])[0]
    key = access.layout.descriptor_key(token, pod_instance(pods[0].name))
    return replace(watch, descriptor_key=key)


def _placeholder(layout: Layout, workflow: str, token: str) -> Placeholder:
    keys = layout.heartbeat_key(token, PLACEHOLDER), layout.descriptor_key(token, PLACEHOLDER)
    return Placeholder(*keys, workflow)
