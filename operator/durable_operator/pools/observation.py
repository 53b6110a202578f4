"""What to read from a pool's store, and what was read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from durable_operator.model.identity import Access
from durable_operator.model.objects import Pod
from durable_operator.pools.backlog import BacklogWatch
from durable_pools.queues.bullmq import BullmqNames
from durable_pools.queues.layout import Layout
from durable_pools.queues.readings import Holder, LimitQuery, LimitReading, Query, QueueReading
from durable_pools.wire.directives import Directives
from durable_pools.wire.messages import Kind
from durable_pools.wire.names import PLACEHOLDER, pod_instance
from durable_pools.wire.notes import out_of_memory
from durable_pools.wire.status import MAX_HEARTBEAT_BYTES, Heartbeat

# A pool's heartbeats share the first of these equally, but each is allowed at least the second.
_ALL_HEARTBEATS_BYTES = 8 * 2**20
_MIN_HEARTBEAT_BYTES = 2**11


@dataclass(frozen=True, slots=True, kw_only=True)
class Placeholder:
    """The keys that make the engine see a worker for one workflow while its pool has no pod."""

    heartbeat_key: str
    descriptor_key: str
    workflow: str
    group: str
    registry_key: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Watch:
    """What to read from the store for one pool."""

    database: int
    queries: tuple[Query, ...]
    heartbeat_keys: tuple[str, ...] = ()
    starting_keys: tuple[str, ...] = ()
    placeholders: tuple[Placeholder, ...] = ()
    resting: bool = False  # the pool has no pods and no jobs, so only a new job is of interest
    is_steady: bool = False  # its pods all work, and no release is being judged
    descriptor_key: str | None = None  # of a working pod, for the placeholders to copy
    limits: tuple[LimitQuery, ...] = ()
    backlog: BacklogWatch | None = None
    beats_for: tuple[str, ...] = ()  # the queues whose waiting steps need the operator's beats

    @property
    def heartbeat_limit(self) -> int:
        """The most bytes that are read of one heartbeat."""
        share = _ALL_HEARTBEATS_BYTES // max(len(self.heartbeat_keys), 1)
        return min(max(share, _MIN_HEARTBEAT_BYTES), MAX_HEARTBEAT_BYTES)

    def with_workers_of(self, other: "Watch") -> "Watch":
        """This watch, and also the other's queues and its workers' keys."""
        return replace(
            self,
            queries=tuple(dict.fromkeys(self.queries + other.queries)),
            heartbeat_keys=tuple(dict.fromkeys(self.heartbeat_keys + other.heartbeat_keys)),
            starting_keys=tuple(dict.fromkeys(self.starting_keys + other.starting_keys)),
        )

    def is_answered_by(self, observation: "Observation | None") -> bool:
        if observation is None:
            return False
        return all(query.queue in observation.queues for query in self.queries)


@dataclass(frozen=True, slots=True, kw_only=True)
class Observation:
    """What was read for a Watch."""

    at: float
    queues: Mapping[str, QueueReading]
    heartbeats: Mapping[str, Heartbeat] = field(default_factory=dict)  # by key
    starting: frozenset[str] = frozenset()  # the starting keys that exist
    asked: frozenset[str] = frozenset()  # the heartbeat keys that were looked for
    oversized: Mapping[str, int] = field(default_factory=dict)  # the sizes of those not read
    limits: Mapping[str, LimitReading] = field(default_factory=dict)  # by name

    def oldest_wait(self, queue: str) -> float:
        """The wait of the queue's oldest job, in seconds. 0 if it has none, or was not read."""
        reading = self.queues.get(queue)
        return self.at - reading.oldest_ms / 1000 if reading and reading.oldest_ms else 0


@dataclass(frozen=True, slots=True, kw_only=True)
class DeadWorkers:
    """Workers whose containers have ended, so that their jobs can be requeued at once."""

    holders: frozenset[Holder]
    database: int
    queues: tuple[str, ...]
    max_stalls: int | None
    limit_scope: str
    # How many jobs each of them held, if its container was killed for want of memory.
    out_of_memory: Mapping[Holder, int] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        holders: frozenset[Holder],
        access: Access,
        max_stalls: int | None,
        out_of_memory: Mapping[Holder, int],
    ) -> "DeadWorkers":
        queues = tuple(access.task_queues())
        return cls(
            holders=holders,
            database=access.database,
            queues=queues,
            max_stalls=max_stalls,
            limit_scope=access.layout.limit_scope,
            out_of_memory=out_of_memory,
        )

    def remark_on(self, holder: Holder) -> bytes:
        """For its jobs' notes. The next worker cannot see for itself how the container ended."""
        return out_of_memory(jobs) if (jobs := self.out_of_memory.get(holder)) else b""


@dataclass(frozen=True, slots=True, kw_only=True)
class Direction:
    """A pool's directives, and the key at which each of its releases reads them."""

    database: int
    keys: frozenset[str]
    directives: Directives


def heartbeat_key(layout: Layout, groups: tuple[str, ...], pod: Pod) -> str:
    return layout.heartbeat_key(groups[0], pod_instance(pod.name))


def starting_key(access: Access, pod: Pod) -> str:
    layout = access.layout
    return layout.starting_key(layout.groups(access.names[0])[0], pod_instance(pod.name))


def watch(
    access: Access, pods: Iterable[Pod], lead_time: float, peer_stall: float, resting: bool
) -> Watch:
    """A delayed job counts if it is due within `lead_time`. `peer_stall` is peerStallThreshold."""
    layout = access.layout
    groups = access.groups_by_name.values()
    queues = [queue for each in access.queues_by_name.values() for queue in each]
    if not resting:
        queues.append(layout.queue(Kind.RESULT))
    running = [pod for pod in pods if pod.running_since is not None]
    workflows = access.workflows if layout.reads_heartbeat_keys else ()
    return Watch(
        database=access.database,
        queries=tuple(
            Query(queue, round(lead_time) * 1000, round(peer_stall * 1000)) for queue in queues
        ),
        heartbeat_keys=tuple(
            heartbeat_key(layout, each, pod) for pod in running for each in groups
        ),
        starting_keys=tuple(starting_key(access, pod) for pod in running if not pod.ready),
        # These are kept while pods run too, or a run that started just as the last pod left would
        # find no worker.
        placeholders=tuple(
            _placeholder(layout, w, group) for w in workflows for group in layout.groups(w)
        ),
        resting=resting,
    )


def with_descriptor_of(pods: Sequence[Pod], watch: Watch, access: Access) -> Watch:
    """The watch, with its placeholders set to copy the descriptor of the first of these pods."""
    if not (pods and watch.placeholders):
        return watch
    group = access.layout.groups(access.workflows[0])[0]
    key = access.layout.descriptor_key(group, pod_instance(pods[0].name))
    return replace(watch, descriptor_key=key)


def _placeholder(layout: Layout, workflow: str, group: str) -> Placeholder:
    assert isinstance(layout, BullmqNames)
    return Placeholder(
        heartbeat_key=layout.heartbeat_key(group, PLACEHOLDER),
        descriptor_key=layout.descriptor_key(group, PLACEHOLDER),
        workflow=workflow,
        group=group,
        registry_key=layout.registry_key,
    )
