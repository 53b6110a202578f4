"""The keys and channels of the engines' later releases that may be another namespace's.

The channel of the partition b in the namespace a is also the channel of the namespace a-b. So such
a name cannot be in a layout's own rights. It is granted here, for as long as no other namespace on
the server has it or could come to. Anyone who can make a pool can choose a partition, so a
namespace always wins against a partition, even if it is granted later.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

from durable_operator.brokers.grants import Granted, Verdict
from durable_operator.brokers.keyspace import Footprint
from durable_operator.model.problems import Problem
from durable_operator.reasons import Reason
from durable_pools.queues.layout import ReservedName
from durable_pools.queues.layouts import layout_of
from durable_pools.wire.names import DEFAULT, Address


def with_shared_names(
    verdicts: Mapping[str, Verdict],
    own: Footprint,
    others: Collection[Footprint],
    partitions: Mapping[str, Collection[str]],
) -> tuple[dict[str, Verdict], list[Problem]]:
    """`own` has the addresses in `verdicts`. `partitions` are those of each namespace's pools."""
    nearby = (other for other in others if own.server.is_same_as(other.server) is not False)
    neighbours = _Neighbours([own, *nearby])
    decided = dict(verdicts)
    warnings: list[Problem] = []
    for name, verdict in verdicts.items():
        if isinstance(verdict, Granted):
            decided[name] = _decide(verdict, partitions.get(name, ()), neighbours, warnings)
    return decided, warnings


class _Neighbours:
    """All the namespaces that are, or may be, on one server."""

    def __init__(self, footprints: Collection[Footprint]) -> None:
        self._spaces = [each.keys for each in footprints]
        addresses = (address for each in footprints for address in each.addresses)
        self._by_prefix = {prefix: each for each in addresses for prefix in _prefixes(each)}

    def within(self, name: ReservedName, own: Address) -> Address | None:
        return next(filter(None, (each.neighbour_within(name, own) for each in self._spaces)), None)

    def having(self, name: ReservedName, own: Address) -> Address | None:
        around = (each.neighbour_around(name, own) for each in self._spaces)
        return self.within(name, own) or next(filter(None, around), None)

    def named_like(self, partition: str, own: Address) -> Address | None:
        """The partition b-c of the namespace a has the names of the partition c of a-b."""
        words = partition.split("-")
        for prefix in _prefixes(own):
            for count in range(1, len(words) + 1):
                found = self._by_prefix.get("-".join([prefix, *words[:count]]))
                if found not in (None, own):
                    return found
        return None


def _decide(
    granted: Granted, of_pools: Collection[str], neighbours: _Neighbours, warnings: list[Problem]
) -> Granted:
    address = granted.address
    withheld = set()
    for name in _later_names(address):
        if other := neighbours.within(name, address):
            withheld.add(str(name.later_right))
            what = f"the {name.what} {name.name}, which the engines' latest releases need"
            warnings.append(_warning(address, what, other, "Rename one of the two."))

    added: set[str] = set()
    asked = {*of_pools, *(granted.grant.partitions or ())}
    # An AdonisJS engine that has a namespace of its own also writes it as the partition.
    for partition in sorted({*asked, address.namespace} - {DEFAULT}):
        names = _partition_names(address, partition)
        owners = (neighbours.having(name, address) for name in names)
        if not (
            other := neighbours.named_like(partition, address) or next(filter(None, owners), None)
        ):
            added.update(str(name.later_right) for name in names)
        elif partition in asked:
            what = f"the channel {names[0].name}, on which AdonisJS 1.0 cancels a partition's runs"
            warnings.append(_warning(address, what, other, f"Rename the partition {partition}."))

    for name in _shared_channel(granted):
        if other := neighbours.having(name, address):
            fix = (
                "Give the engine's control plane its own prefix, as `kubectl durable connect` does."
            )
            warnings.append(_warning(address, f"the channel {name.name}", other, fix))
        else:
            added.add(f"&{name.name}")
    return replace(granted, withheld=frozenset(withheld), added=frozenset(added))


def _shared_channel(granted: Granted) -> Iterator[ReservedName]:
    """It must be asked for, since an engine that no broker knows of may be using it."""
    if granted.grant.shared_control_channel:
        channel = layout_of(granted.address).shared_control_channel
        yield ReservedName("channel", channel, is_prefix=False)


def _warning(address: Address, what: str, other: Address, fix: str) -> Problem:
    return Problem(
        reason=Reason.KEYS_WITHHELD,
        message=f"The namespace {address.namespace} is not given {what}, since that overlaps with "
        f"the namespace {other.namespace}. {fix}",
    )


@lru_cache(maxsize=8192)
def _prefixes(address: Address) -> frozenset[str]:
    channel = layout_of(address).control_channel
    return frozenset([address.effective_prefix, channel.removesuffix("-control")])


@lru_cache(maxsize=8192)
def _later_names(address: Address) -> tuple[ReservedName, ...]:
    return tuple(sorted(x for x in layout_of(address).reserved_names() if x.later_right))


@lru_cache(maxsize=8192)
def _partition_names(address: Address, partition: str) -> tuple[ReservedName, ...]:
    """The channel is the first."""
    return tuple(layout_of(address).partition_names(partition))
