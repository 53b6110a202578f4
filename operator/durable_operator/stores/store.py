"""What the controllers need of the server that holds a broker's queues."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from durable_operator.brokers.occupancy import Occupancy
from durable_operator.brokers.status import Health
from durable_operator.model.objects import Json, Key
from durable_operator.model.problems import Problem
from durable_operator.model.users import FoundUser
from durable_operator.pools.observation import DeadWorkers, Direction, Observation, Watch
from durable_operator.stores.wanted_users import WantedUsers
from durable_pools.queues.protocols import Backend
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.servers import QueueServer
from durable_pools.wire.names import Address

TIMEOUT_SECONDS = 3  # how long a call waits for a server that has gone silent


@dataclass(frozen=True, slots=True, kw_only=True)
class StoreSettings:
    """When any of these changes, the broker gets a new store."""

    broker: str
    endpoint: QueueServer
    transport: str
    user_prefix: str | None  # None if the users are made elsewhere
    # Where cancellations are published, if the store itself has no channels.
    control_plane: Endpoint | Problem | None = None


class StoreListener(Protocol):
    def health_changed(self, broker: str) -> None: ...

    def pools_changed(self, pools: Collection[Key]) -> None:
        """Each of these pools has a new observation, or a write for it was made or has failed."""


class Store(Protocol):
    """One broker's server. It does its I/O in its own tasks, so it never holds up a controller."""

    @property
    def settings(self) -> StoreSettings: ...

    @property
    def health(self) -> Health | None:
        """None until the server has first answered, or failed to."""

    async def run(self) -> None:
        """Runs until cancelled. A fault shows in `health`, and is never raised."""

    def watch(self, pool: Key, watch: Watch | None) -> None:
        """Keep reading what `watch` lists. A resting pool's new queues are read at once."""

    def observation(self, pool: Key) -> Observation | None: ...

    def direct(self, pool: Key, direction: Direction | None) -> None:
        """Keep these directives in the store. With None, the last ones are left to expire."""

    def requeue(self, pool: Key, dead: DeadWorkers | None) -> None:
        """Soon put these workers' jobs back in their queues, without waiting for their leases.

        It is tried until it succeeds, or is called with None.
        """

    def write_problem(self, pool: Key) -> Problem | None:
        """Why the pool's directives, placeholders or requeues have been failing for some time."""

    def occupy(self, occupancy: Occupancy) -> None:
        """Keep measuring these namespaces, and search for the unplaced. See `health`."""

    def has_user(self, name: str) -> bool: ...

    def user_problem(self, name: str) -> Problem | None:
        """Why the server refuses this one user."""

    def found_user(self, name: str) -> FoundUser | None:
        """The user as it was before this store changed it. None until the users have been read."""


class CommandRefused(Exception):
    """An admin command cannot be carried out. The message is for the user."""


class StoreDriver(Protocol):
    """All that the operator does on one server: it makes the Store, and serves the admin commands.

    Each command connects, asks and disconnects. It may raise BrokerError or CommandRefused.
    """

    def store(
        self,
        settings: StoreSettings,
        listener: StoreListener,
        wanted: WantedUsers,
        may_write: Callable[[], bool],
    ) -> Store: ...

    async def server_ids(self) -> frozenset[str]:
        """Two addresses that have one of these in common lead to the same queues."""

    async def waiting(self, database: int | None) -> Json:
        """The task queues that have work, under any prefix. `database` is searched as well."""

    async def sealed(self, address: Address, database: int | None) -> list[str]:
        """The namespace's groups to which the engine sends sealed tasks."""

    def backend(self, address: Address, database: int | None) -> Backend:
        """The namespace's queues, under the operator's own login."""

    async def try_login(self, workers: QueueServer, address: Address) -> Json:
        """What a worker would find with this login, as verdicts with their messages."""

    def check_can_purge(self) -> None: ...

    async def purge(self, address: Address, database: int | None, delete: bool) -> Json:
        """Counts all that a namespace has stored, and with `delete` removes it."""


StoreFactory = Callable[[StoreSettings, StoreListener, WantedUsers], Store]
