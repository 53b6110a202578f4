"""The keys of one address, and the rights that each kind of client needs on them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from durable_pools.wire.messages import Json, Kind
from durable_pools.wire.names import Address, token

QUEUE_NAMES = {
    Kind.RESULT: "results",
    Kind.DECISION: "decisions",
    Kind.STEP_EVENT: "step-events",
    Kind.BEAT: "heartbeats",
    Kind.START_RUN: "start-run",
    Kind.RUN_REQUEST: "run-request",
}


class Sighting(NamedTuple):
    """A task queue, as one of its keys gives it away."""

    queue: str
    key_prefix: str
    prefix: str  # with any namespace in it
    token: str


@dataclass(frozen=True)
class Layout(ABC):
    """A queue is known by the text that all of its keys start with."""

    address: Address

    # Whether the engine finds workers by heartbeat keys in Redis, so that a key can stand in.
    reads_heartbeat_keys: ClassVar[bool]
    # Whether beats are jobs, of which the engine expects one as each step is picked up.
    queues_beats: ClassVar[bool]
    _waiting_keys: ClassVar[re.Pattern[str]]  # with a group for each part of a Sighting

    @classmethod
    def sight(cls, key: str) -> Sighting | None:
        """If jobs wait under this key, at whatever address."""
        found = cls._waiting_keys.fullmatch(key)
        return found and Sighting(*found.groups())

    def tokens(self, name: str) -> tuple[str, ...]:
        """The tokens under which the engine may queue a step or workflow."""
        return (token(name, self.address.partition),)

    @property
    def tenant(self) -> str:
        """The tenant whose runs have their steps queued at this address."""
        return self.address.partition

    def kept_apart(self, key_prefix: str | None, control_prefix: str | None) -> Address:
        """This address with whatever else the transport needs to share nothing with others."""
        return self.address

    def return_address(self, instance: str) -> Json:
        """What a request must carry for its reply to find this instance."""
        return {}

    def heartbeat_key(self, token: str, instance: str) -> str:
        return f"{self._worker_keys}heartbeat:{token}:{instance}"

    def descriptor_key(self, token: str, instance: str) -> str:
        return f"{self._worker_keys}descriptor:{token}:{instance}"

    @property
    def _worker_keys(self) -> str:
        return f"{self.address.key_prefix}{self.address.effective_prefix}-worker-"

    @staticmethod
    def trial_key(task_queue: str, batch: str) -> str:
        """The list of results for one `durable-pools send`."""
        return f"{task_queue}trial:{batch}"

    def starting_key(self, token: str, instance: str) -> str:
        """Set by a worker that can reach Redis but whose app is still loading."""
        return f"{self.task_queue(token)}starting:{instance}"

    @property
    def control_channel(self) -> str:
        return f"{self.address.effective_prefix}-control"

    @abstractmethod
    def task_queue(self, token: str) -> str: ...

    def queue(self, kind: Kind) -> str:
        """The queue, shared by the whole namespace, that carries this kind of message."""
        return self._named(QUEUE_NAMES[kind])

    @abstractmethod
    def waiting_key(self, token: str) -> str:
        """The key in which a person would look for waiting jobs."""

    def worker_rights(self, steps: Collection[str], workflows: Collection[str]) -> set[str]:
        """ACL rules for a worker that serves just these names."""
        rights = {f"&{self.control_channel}", *self._worker_basics()}
        for name in (*steps, *workflows):
            for each in self.tokens(name):
                rights |= {
                    f"~{self.task_queue(each)}*",
                    f"%W~{self.heartbeat_key(each, '*')}",
                    f"%W~{self.descriptor_key(each, '*')}",
                }
        for kind in (Kind.RESULT, Kind.DECISION, Kind.STEP_EVENT) if workflows else (Kind.RESULT,):
            rights.update(self._producer_rights(self.queue(kind)))
        return rights

    def tenant_rights(self) -> set[str]:
        """What a worker needs besides, to start runs and ask about them."""
        queues = map(self.queue, (Kind.START_RUN, Kind.RUN_REQUEST))
        return {*self._tenant_basics(), *(r for q in queues for r in self._producer_rights(q))}

    def engine_rights(self) -> set[str]:
        """ACL rules for the engine of this namespace, which may also serve steps itself."""
        return {
            f"&{self.control_channel}",
            f"~{self.heartbeat_key('*', '*')}",
            f"~{self.descriptor_key('*', '*')}",
            *self._engine_basics(),
        }

    def key_patterns(self) -> list[str]:
        """SCAN patterns that match every key of this namespace, and no other's."""
        return sorted(right[1:] for right in self.engine_rights() if right[0] == "~")

    @abstractmethod
    def _named(self, name: str) -> str: ...

    @abstractmethod
    def _tenant_basics(self) -> Iterable[str]: ...

    @abstractmethod
    def _worker_basics(self) -> Iterable[str]: ...

    @abstractmethod
    def _engine_basics(self) -> Iterable[str]: ...

    @abstractmethod
    def _producer_rights(self, queue: str) -> Iterable[str]:
        """What it takes to add jobs to a queue without being able to read them."""


def commands(names: str) -> list[str]:
    return [f"+{name}" for name in names.split()]
