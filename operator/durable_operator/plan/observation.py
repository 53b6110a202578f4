"""What to read from Redis for a pool, and what was read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from durable_operator.plan.identity import Access
from durable_operator.plan.objects import Pod
from durable_pools.queues.readings import Query, QueueReading
from durable_pools.queues.redis.layout import RedisLayout
from durable_pools.wire.messages import Kind
from durable_pools.wire.names import PLACEHOLDER, pod_instance
from durable_pools.wire.status import Heartbeat


@dataclass(frozen=True, slots=True)
class Watch:
    database: int
    queries: tuple[Query, ...]
    heartbeat_keys: tuple[str, ...]
    starting_keys: tuple[str, ...]
    placeholder_keys: tuple[str, ...]
    resting: bool  # no pods and no jobs, so only a change is of interest

    def is_answered_by(self, seen: "Observation | None") -> bool:
        return seen is not None and all(query.queue in seen.queues for query in self.queries)


@dataclass(frozen=True, slots=True)
class Observation:
    at: float
    queues: Mapping[str, QueueReading]
    heartbeats: Mapping[str, Heartbeat] = field(default_factory=dict)  # by key
    starting: frozenset[str] = frozenset()  # the keys that exist
    asked: frozenset[str] = frozenset()  # the heartbeat keys that were looked for


def lanes(access: Access) -> dict[str, tuple[str, ...]]:
    """Each name's tokens. Of names that share their tokens, only the first is kept."""
    layout = access.layout
    first = {layout.tokens(name): name for name in reversed(access.names)}
    return {name: tokens for tokens, name in reversed(first.items())}


def heartbeat_key(layout: RedisLayout, tokens: tuple[str, ...], pod: Pod) -> str:
    return layout.heartbeat_key(tokens[0], pod_instance(pod.name))


def starting_key(access: Access, pod: Pod) -> str:
    layout = access.layout
    return layout.starting_key(layout.tokens(access.names[0])[0], pod_instance(pod.name))


def watch(access: Access, pods: Iterable[Pod], ahead: float, peer: float, resting: bool) -> Watch:
    layout, tokens = access.layout, lanes(access).values()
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
        tuple(layout.heartbeat_key(t, PLACEHOLDER) for w in workflows for t in layout.tokens(w)),
        resting,
    )
