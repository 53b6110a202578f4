"""What a broker's plan tells its Redis store about the namespaces, and what the store finds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from durable_operator.api.broker import UnservedQueue
from durable_pools.wire.names import Address


@dataclass(frozen=True, slots=True, kw_only=True)
class Occupant:
    """A namespace that has been given its database."""

    address: Address
    database: int
    max_bytes: int | None = None  # its fixed quota
    # What the database's register should say of it: the uid of the Kubernetes namespace that it
    # belongs to, or "" if the broker lists it. None if it needs no entry.
    entry: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Occupancy:
    occupants: tuple[Occupant, ...] = ()
    neighbours: int = 0  # the namespaces that other brokers have on the same server
    over_quota: frozenset[str] = frozenset()  # as last planned. A new store starts from these.
    unplaced: frozenset[Address] = frozenset()  # those that wait for a KeySearch


@dataclass(frozen=True, slots=True, kw_only=True)
class KeySearch:
    """What a server already has of some namespaces that the broker has no record of."""

    asked: frozenset[Address]
    in_use: frozenset[int] = frozenset()  # the databases that have any key
    with_keys: frozenset[Address] = frozenset()  # those that have keys in the url's database
    entries: Mapping[Address, Mapping[int, str]] = field(default_factory=dict)  # by database


@dataclass(frozen=True, slots=True, kw_only=True)
class MemoryUse:
    """Of a whole Redis, in bytes."""

    used: int
    maximum: int  # 0 if it has no maxmemory

    @property
    def capacity(self) -> int:
        return self.maximum or self.used


@dataclass(frozen=True, slots=True, kw_only=True)
class BrokerUsage:
    """With the defaults, it says that Redis refuses to be measured."""

    memory: MemoryUse | None = None
    bytes_by_namespace: Mapping[str, int] = field(default_factory=dict)
    over_quota: frozenset[str] = frozenset()
    unserved: tuple[UnservedQueue, ...] | None = None  # None until they have been looked for
