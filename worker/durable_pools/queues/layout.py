"""The names of one address's queues, keys and channels.

A concrete layout has two halves. The transport (`bullmq.py`, `adonis.py`) says what the engine
calls each queue, and the store (`redis/layout.py`, `postgres/layout.py`) says how it is stored.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from durable_pools.wire.control import ControlSource
from durable_pools.wire.messages import Json, Kind
from durable_pools.wire.names import DEFAULT, Address

QUEUE_NAMES = {
    Kind.RESULT: "results",
    Kind.DECISION: "decisions",
    Kind.STEP_EVENT: "step-events",
    Kind.BEAT: "heartbeats",
    Kind.START_RUN: "start-run",
    Kind.RUN_REQUEST: "run-request",
}


class TaskQueueName(NamedTuple):
    """The parts of a task queue's name."""

    queue: str  # the whole name
    key_prefix: str
    prefix: str  # with any namespace in it
    group: str


class ReservedName(NamedTuple):
    """A name, or a range of names, that no other namespace on the same server may use."""

    what: str  # for a message, such as "channel". Only two with the same `what` can collide.
    name: str
    is_prefix: bool  # whether every name that starts with `name` is reserved too
    # The engine's right to it, if only the engines' later releases use it. Namespaces that were
    # granted before that was known may overlap here. They stay, and that right is withheld.
    later_right: str | None = None


@dataclass(frozen=True)
class Layout(ABC):
    """Callers treat the name of a queue or a key as opaque text."""

    address: Address

    # Whether the engine looks for workers in the heartbeat keys. If it does, the operator can write
    # a placeholder heartbeat for a pool that has no pod.
    reads_heartbeat_keys: ClassVar[bool]
    # Whether beats are sent as jobs. If they are, the engine expects one when each step starts.
    queues_beats: ClassVar[bool]
    # How many of each queue's waiting jobs get beats. A beat that is a job costs far more.
    max_waiting_beats: ClassVar[int]
    # Matches the `waiting_key` of any address, with one group for each field of TaskQueueName.
    _WAITING_KEY: ClassVar[re.Pattern[str]]

    # What the transport decides.

    @abstractmethod
    def groups(self, name: str) -> tuple[str, ...]:
        """The groups under which the engine may queue a step or workflow."""

    def exclusive_groups(self, name: str) -> tuple[str, ...]:
        """Those of `groups` that only one pool may serve."""
        return self.groups(name)

    @property
    def tenant(self) -> str:
        """The tenant whose runs have their steps queued at this address."""
        return self.address.partition

    @property
    def control_channel(self) -> str:
        """The channel of cancellations and live events."""
        return f"{self.address.effective_prefix}-control"

    @property
    def shared_control_channel(self) -> str:
        """Where an AdonisJS 0.25 engine publishes by default, whatever its namespace."""
        return f"{self.address.prefix}-control"

    def partition_control_channel(self, partition: str) -> str:
        """Where AdonisJS 1.0 and later publish about the runs of one partition."""
        return f"{self.control_channel.removesuffix('-control')}-{partition}-control"

    def control_sources(self, group: str) -> tuple[ControlSource, ...]:
        """Each channel on which an engine may cancel a run whose step is queued in this group."""
        partition = group.partition("@")[2] or DEFAULT
        others = [] if partition == DEFAULT else [self.partition_control_channel(partition)]
        # Only an AdonisJS engine that has a namespace of its own writes that as the partition.
        if partition != DEFAULT and partition == self.address.namespace:
            others.append(self.shared_control_channel)
        own = ControlSource(self.control_channel, self._own_channels_namespaces(partition))
        ours = frozenset([partition])
        return own, *(ControlSource(each, ours) for each in others if each != own.channel)

    def _own_channels_namespaces(self, partition: str) -> frozenset[str] | None:
        return None

    def kept_apart(self, key_prefix: str | None, control_prefix: str | None) -> Address:
        """This address, with any prefixes that it needs to share nothing with other namespaces."""
        return self.address

    def return_address(self, instance: str) -> Json:
        """The fields that a request must carry for its reply to reach this instance."""
        return {}

    @abstractmethod
    def task_queue(self, group: str) -> str: ...

    def queue(self, kind: Kind) -> str:
        """The queue, shared by the whole namespace, that carries this kind of message."""
        return self._stored_name(QUEUE_NAMES[kind])

    @property
    def worker_key_prefix(self) -> str:
        return f"{self.address.key_prefix}{self.address.effective_prefix}-worker-"

    def heartbeat_key(self, group: str, instance: str) -> str:
        return f"{self.worker_key_prefix}heartbeat:{group}:{instance}"

    def descriptor_key(self, group: str, instance: str) -> str:
        return f"{self.worker_key_prefix}descriptor:{group}:{instance}"

    def directives_key(self, names: Iterable[str]) -> str:
        """Where the workers that serve exactly these steps and workflows read their directives.

        A worker is not told its pool's name, but each queue has only one pool. So the key is named
        after the queue of the name that sorts first. While a pool's pods differ in that name, as
        they may after an edit, the pool has one key for each.
        """
        return f"{self.task_queue(self.groups(min(names))[0])}pool:directives"

    # What the store decides.

    @abstractmethod
    def _stored_name(self, name: str) -> str:
        """The store's name for the queue that the engine knows by this name."""

    @abstractmethod
    def waiting_key(self, group: str) -> str:
        """Where a person would look for the group's waiting jobs."""

    @classmethod
    def parse_waiting_key(cls, key: str) -> TaskQueueName | None:
        """None unless this is a key in which tasks wait, at any address."""
        found = cls._WAITING_KEY.fullmatch(key)
        return found and TaskQueueName(*found.groups())

    @abstractmethod
    def send_reply_queue(self, task_queue: str, batch: str) -> str:
        """Where the results of one `durable-pools send` go."""

    @abstractmethod
    def starting_key(self, group: str, instance: str) -> str:
        """Set by a worker that is connected, but whose app is still loading."""

    @property
    @abstractmethod
    def limit_scope(self) -> str:
        """The start of every limit's key. It is the same throughout one engine namespace."""

    @property
    def slot_key(self) -> str | None:
        """A key that every user of the namespace may name, and that shares a Redis Cluster's slot
        with all of its other keys. None unless the prefix has a hash tag.
        """
        address = self.address
        after_brace = f"{address.key_prefix}{address.prefix}".partition("{")[2]
        return f"{self.limit_scope}slot" if after_brace.find("}") > 0 else None

    @abstractmethod
    def reserved_names(self) -> Iterable[ReservedName]:
        """Two namespaces may share a server only if none of these overlap."""

    def partition_names(self, partition: str) -> Iterable[ReservedName]:
        """What the engine's later releases use for one partition, outside `reserved_names`.

        Each is also a name of a namespace that is called NAMESPACE-PARTITION, if there is one.
        """
        channel = self.partition_control_channel(partition)
        yield ReservedName("channel", channel, is_prefix=False, later_right=f"&{channel}")

    @abstractmethod
    def worker_rights(self, steps: Collection[str], workflows: Collection[str]) -> set[str]:
        """The rights of a worker that serves exactly these names, in the store's own notation."""

    @abstractmethod
    def tenant_rights(self) -> set[str]:
        """The further rights that a worker needs to start runs and to ask about them."""

    @abstractmethod
    def engine_rights(self) -> set[str]:
        """The rights of this namespace's engine, which may also serve steps itself."""
