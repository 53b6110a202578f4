"""Which keys and channels of a server belong to which engine namespace."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from durable_operator.model.objects import Key
from durable_pools.queues.layouts import layout_of
from durable_pools.wire.names import REDIS, Address


@dataclass(frozen=True, slots=True)
class Server:
    """What is known of which server a broker is on. Two addresses may lead to one server."""

    address: str | None = None  # None if the broker's spec gives no usable one
    ids: frozenset[str] = frozenset()  # that it has given for itself, now or before a restart
    identified: bool = False  # whether it gave one when it was last asked
    store: str = REDIS

    def is_same_as(self, other: "Server") -> bool | None:
        """None if that cannot be told."""
        if self.address is None or other.address is None:
            return False  # a broker with no usable address is on no server
        if self.store != other.store:
            return False
        if self.address == other.address or self.ids & other.ids:
            return True
        return False if self.identified and other.identified else None


class KeySpace:
    """The namespaces of one broker, which share nothing with each other."""

    def __init__(self, addresses: Iterable[Address] = ()) -> None:
        self._stems = sorted((stem, a.namespace) for a in addresses for stem in _stems(a))

    def add(self, address: Address) -> None:
        for stem in _stems(address):
            insort(self._stems, (stem, address.namespace))

    def overlap(self, address: Address) -> str | None:
        """What a new address would share, and with which namespace, as part of a sentence."""
        for stem in _stems(address):
            at = bisect_left(self._stems, (stem, ""))
            for other, namespace in self._stems[max(at - 1, 0) : at + 1]:
                if stem.startswith(other) or other.startswith(stem):
                    what = "channel" if stem[0] == "&" else "keys under"
                    return f"the {what} {stem[1:].strip()} with namespace {namespace}"
        return None


@dataclass(frozen=True)
class Footprint:
    """All that other brokers need to know of one: its server, and what it has granted there."""

    seniority: tuple[float, Key]
    server: Server = field(default_factory=Server)
    addresses: frozenset[Address] = frozenset()

    @property
    def broker(self) -> str:
        return self.seniority[1].name

    @cached_property
    def keys(self) -> KeySpace:
        return KeySpace(self.addresses)


@lru_cache(maxsize=8192)
def _stems(address: Address) -> tuple[str, ...]:
    """What each of a namespace's keys (after a ~) and channels (after a &) starts with.

    A pattern with no * names one key or channel. Its stem ends in a space, which no name has.
    """
    patterns = (right for right in layout_of(address).engine_rights() if right[0] in "~&")
    return tuple(sorted(f"{pattern} ".partition("*")[0] for pattern in patterns))
