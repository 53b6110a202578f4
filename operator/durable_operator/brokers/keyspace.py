"""Which keys, rows and channels of a server belong to which engine namespace."""

import re
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain

from durable_operator.model.objects import Key
from durable_pools.queues.layout import ReservedName
from durable_pools.queues.layouts import layout_of
from durable_pools.wire.names import REDIS, Address

_END_OF_A_RANGE = re.compile("[-:@]")  # every reserved prefix ends in one of these


@dataclass(frozen=True, slots=True, kw_only=True)
class Server:
    """What is known of which server a broker is on. Two addresses may lead to one server."""

    address: str | None = None  # None if the broker's spec gives no usable one
    ids: frozenset[str] = frozenset()  # that the server has reported, now or before a restart
    identified: bool = False  # whether it reported an id when it was last asked
    store: str = REDIS

    def is_same_as(self, other: "Server") -> bool | None:
        """None if there is no way to tell."""
        if self.address is None or other.address is None:
            return False  # a broker with no usable address is on no server
        if self.store != other.store:
            return False
        if self.address == other.address or self.ids & other.ids:
            return True
        return False if self.identified and other.identified else None


class KeySpace:
    """The names that one broker's namespaces have reserved."""

    def __init__(self, addresses: Iterable[Address] = ()) -> None:
        self._owners: dict[str, list[tuple[Address, _Stem]]] = {}
        self._sorted: list[str] = []
        for address in addresses:
            self.add(address)

    def add(self, address: Address) -> None:
        for stem in _stems(address):
            if stem.text not in self._owners:
                insort(self._sorted, stem.text)
            self._owners.setdefault(stem.text, []).append((address, stem))

    def overlap(self, address: Address, is_granted: bool = False) -> str | None:
        """What an address would share, and with which namespace, as part of a sentence.

        For one that is already granted, the names of the engines' later releases do not count.
        """
        for stem in _stems(address):
            for owner, other in chain(self._around(stem), self._within(stem)):
                if not (is_granted and (stem.is_later or other.is_later)):
                    return f"the {stem.text.strip()} with namespace {owner.namespace}"
        return None

    def neighbour_within(self, name: ReservedName, own: Address) -> Address | None:
        """Another namespace that has this name, or a name in this range."""
        return next((owner for owner, _ in self._within(_stem(name)) if owner != own), None)

    def neighbour_around(self, name: ReservedName, own: Address) -> Address | None:
        """Another namespace that has a range with this name in it."""
        return next((owner for owner, _ in self._around(_stem(name)) if owner != own), None)

    def _around(self, stem: "_Stem") -> Iterator[tuple[Address, "_Stem"]]:
        for start in stem.starts:
            yield from self._owners.get(start, ())

    def _within(self, stem: "_Stem") -> Iterator[tuple[Address, "_Stem"]]:
        at = bisect_left(self._sorted, stem.text)
        while at < len(self._sorted) and self._sorted[at].startswith(stem.text):
            yield from self._owners[self._sorted[at]]
            at += 1


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """All that other brokers need to know of one: its server, and what it has granted there."""

    seniority: tuple[float, Key]
    server: Server = field(default_factory=Server)
    addresses: frozenset[Address] = frozenset()
    databases: frozenset[int] = frozenset()  # that its namespaces are in

    @property
    def broker(self) -> str:
        return self.seniority[1].name

    @cached_property
    def keys(self) -> KeySpace:
        return KeySpace(self.addresses)


@dataclass(frozen=True, slots=True, kw_only=True, order=True)
class _Stem:
    """A reserved name as text, such that two overlap if one starts with the other.

    The text of an exact name ends in a space, which no name contains.
    """

    text: str
    starts: tuple[str, ...]  # the shorter texts that a range around it could have
    is_later: bool


def _stem(name: ReservedName) -> _Stem:
    text = f"{name.what} {name.name}{'' if name.is_prefix else ' '}"
    starts = tuple(text[: each.end()] for each in _END_OF_A_RANGE.finditer(text[:-1]))
    return _Stem(text=text, starts=starts, is_later=name.later_right is not None)


@lru_cache(maxsize=8192)
def _stems(address: Address) -> tuple[_Stem, ...]:
    return tuple(sorted(map(_stem, layout_of(address).reserved_names())))
