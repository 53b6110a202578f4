"""The keys of one address, and the rights that each kind of client needs on them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import ClassVar

from durable_pools.wire.messages import Kind
from durable_pools.wire.names import Address, token


@dataclass(frozen=True)
class Layout(ABC):
    """A queue is known by the text that all of its keys start with."""

    address: Address

    # Whether the engine finds workers by heartbeat keys in Redis, so that a key can stand in.
    reads_heartbeat_keys: ClassVar[bool]

    def tokens(self, name: str) -> tuple[str, ...]:
        """The tokens under which the engine may queue a step or workflow."""
        return (token(name, self.address.partition),)

    def heartbeat_key(self, token: str, instance: str) -> str:
        return f"{self.address.effective_prefix}-worker-heartbeat:{token}:{instance}"

    def descriptor_key(self, token: str, instance: str) -> str:
        return f"{self.address.effective_prefix}-worker-descriptor:{token}:{instance}"

    def starting_key(self, token: str, instance: str) -> str:
        """Set by a worker that can reach Redis but whose app is still loading."""
        return f"{self.task_queue(token)}starting:{instance}"

    @property
    def control_channel(self) -> str:
        return f"{self.address.effective_prefix}-control"

    @abstractmethod
    def task_queue(self, token: str) -> str: ...

    @abstractmethod
    def queue(self, kind: Kind) -> str:
        """The queue, shared by the whole namespace, that carries this kind of message."""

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

    def engine_rights(self) -> set[str]:
        """ACL rules for the engine of this namespace, which may also serve steps itself."""
        return {
            f"&{self.control_channel}",
            f"~{self.heartbeat_key('*', '*')}",
            f"~{self.descriptor_key('*', '*')}",
            *self._engine_basics(),
        }

    @abstractmethod
    def _worker_basics(self) -> Iterable[str]: ...

    @abstractmethod
    def _engine_basics(self) -> Iterable[str]: ...

    @abstractmethod
    def _producer_rights(self, queue: str) -> Iterable[str]:
        """What it takes to add jobs to a queue without being able to read them."""


def commands(names: str) -> list[str]:
    return [f"+{name}" for name in names.split()]
