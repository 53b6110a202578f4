"""What the queues and the workers' keys of one address are called."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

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


@dataclass(frozen=True)
class Layout(ABC):
    """To its callers, the name of a queue or a key is opaque text."""

    address: Address

    # Whether the engine finds workers by the keys that an Observer reads, so that the operator
    # can write one in the place of a pool that has no pod.
    reads_heartbeat_keys: ClassVar[bool]
    # Whether beats are jobs, of which the engine expects one as each step is picked up.
    queues_beats: ClassVar[bool]

    def tokens(self, name: str) -> tuple[str, ...]:
        """The tokens under which the engine may queue a step or workflow."""
        return (token(name, self.address.partition),)

    def exclusive_tokens(self, name: str) -> tuple[str, ...]:
        """Those of `tokens` that no two pools may serve."""
        return self.tokens(name)

    @property
    def tenant(self) -> str:
        """The tenant whose runs have their steps queued at this address."""
        return self.address.partition

    def return_address(self, instance: str) -> Json:
        """What a request must carry for its reply to find this instance."""
        return {}

    @abstractmethod
    def task_queue(self, token: str) -> str: ...

    def queue(self, kind: Kind) -> str:
        """The queue, shared by the whole namespace, that carries this kind of message."""
        return self._named(QUEUE_NAMES[kind])

    @staticmethod
    def send_reply_queue(task_queue: str, batch: str) -> str:
        """Where the results of one `durable-pools send` go."""
        return f"{task_queue}trial:{batch}"

    def heartbeat_key(self, token: str, instance: str) -> str:
        return f"{self._worker_keys}heartbeat:{token}:{instance}"

    def descriptor_key(self, token: str, instance: str) -> str:
        return f"{self._worker_keys}descriptor:{token}:{instance}"

    def starting_key(self, token: str, instance: str) -> str:
        """Set by a worker that is connected but whose app is still loading."""
        return f"{self.task_queue(token)}starting:{instance}"

    def directives_key(self, names: Iterable[str]) -> str:
        """Where the workers that serve just these steps and workflows find their Directives.

        A worker is not told its pool's name, but a queue has only one pool. So the key belongs to
        the queue of the first name, and a pool whose pods differ in that name has one for each.
        """
        return f"{self.task_queue(self.tokens(min(names))[0])}pool:directives"

    @property
    def limit_scope(self) -> str:
        """Limits of one name are one limit wherever this is the same: in one engine namespace."""
        return f"{self._worker_keys}limit:"

    @property
    def _worker_keys(self) -> str:
        return f"{self.address.key_prefix}{self.address.effective_prefix}-worker-"

    @abstractmethod
    def _named(self, name: str) -> str:
        """The queue that the engine knows by this name."""
