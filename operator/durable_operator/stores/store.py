"""What the controllers need of the server that holds a broker's queues."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from durable_operator.brokers.status import Health
from durable_operator.model.objects import Key
from durable_operator.model.problems import Problem
from durable_operator.model.users import FoundUser
from durable_operator.pools.observation import DeadWorkers, Direction, Observation, Watch
from durable_operator.stores.wanted_users import WantedUsers
from durable_pools.queues.servers import QueueServer

TIMEOUT = 3  # seconds for which any of the operator's calls waits on a silent server


@dataclass(frozen=True, slots=True)
class StoreSettings:
    """When any of these changes, the broker gets a new store."""

    broker: str
    endpoint: QueueServer
    transport: str
    user_prefix: str | None  # None if the users are made elsewhere


class Listener(Protocol):
    def health_changed(self, broker: str) -> None: ...

    def pools_changed(self, pools: Collection[Key]) -> None:
        """There is a new observation of each, or news of its user."""


class Store(Protocol):
    """It does its I/O in its own tasks, so a server that hangs holds up no controller."""

    @property
    def settings(self) -> StoreSettings: ...

    @property
    def health(self) -> Health | None:
        """None until the server has first answered, or failed to."""

    async def run(self) -> None:
        """Until cancelled. A fault shows in `health`, and is never raised."""

    def watch(self, pool: Key, watch: Watch | None) -> None:
        """Keep reading this for the pool. A resting pool's new queues are read at once."""

    def observation(self, pool: Key) -> Observation | None: ...

    def direct(self, pool: Key, direction: Direction | None) -> None:
        """Keep this written for the pool's workers. With None, what they have is left to expire."""

    def requeue(self, pool: Key, dead: DeadWorkers) -> None: ...

    def has_user(self, name: str) -> bool: ...

    def user_problem(self, name: str) -> Problem | None:
        """Why the server refuses this one user."""

    def found_user(self, name: str) -> FoundUser | None:
        """The user as it was before this store changed it. None until the users have been read."""


StoreFactory = Callable[[StoreSettings, Listener, WantedUsers], Store]
