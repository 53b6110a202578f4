"""Which engine namespaces each broker has, and who may use them."""

import re
from bisect import bisect_left, insort
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from durable_operator.api.base import RESERVED_WORDS
from durable_operator.api.broker import EngineSecret, Grant, Selector
from durable_operator.plan.objects import Broker, Namespace
from durable_operator.plan.problems import Problem
from durable_pools.queues.layouts import layout_of
from durable_pools.wire.names import DEFAULT, Address

SELF_SERVICE_SECRET = "durable-engine"


@dataclass(frozen=True)
class Tenancy:
    """One broker's engine namespaces."""

    granted: dict[str, Grant] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)  # why

    def grant_for(self, broker: str, name: str, asking: str) -> Grant | Problem:
        if name in self.refused:
            return Problem("NamespaceNotGranted", self.refused[name])
        if name in self.granted and asking in (self.granted[name].allow_from or ()):
            return self.granted[name]
        return Problem(
            "NamespaceNotGranted",
            f"Broker {broker} does not grant the engine namespace {name} to the Kubernetes "
            f"namespace {asking}. Add {asking} to allowFrom under the name {name} in its "
            "spec.namespaces, or change this pool's spec.namespace.",
        )


def address_of(broker: Broker, grant: Grant, partition: str | None = None) -> Address:
    address = Address(broker.spec.transport, broker.spec.prefix, grant.name, partition or DEFAULT)
    return layout_of(address).kept_apart(grant.key_prefix, grant.control_prefix)


def resolve(
    brokers: Iterable[Broker],
    namespaces: Collection[Namespace],
    servers: Mapping[str, Collection[str]],
) -> dict[str, Tenancy]:
    """`servers` has every name that each broker's server is known by. The older broker wins."""
    tenancies: dict[str, Tenancy] = {}
    owners: list[tuple[set[str], _Territory]] = []
    for broker in sorted(brokers, key=lambda each: each.meta.seniority):
        tenancy = tenancies[broker.name] = Tenancy()
        server, own = set(servers.get(broker.name, ())), _Territory()
        neighbours = [own, *(theirs for names, theirs in owners if names & server)]
        owners.append((server, own))
        for grant in _candidates(broker, namespaces):
            address = address_of(broker, grant)
            if why := _unusable(grant.name) or _collision(address, neighbours):
                tenancy.refused[grant.name] = (
                    f"Broker {broker.name} refuses the engine namespace {grant.name}: {why}."
                )
            else:
                tenancy.granted[grant.name] = grant
                own.add(address, f"namespace {grant.name} of broker {broker.name}")
    return tenancies


def _candidates(broker: Broker, namespaces: Collection[Namespace]) -> Iterator[Grant]:
    listed = {grant.name: grant for grant in broker.spec.namespaces or ()}
    yield from listed.values()
    if broker.spec.self_service is None:
        return
    for namespace in sorted(namespaces, key=lambda each: each.meta.seniority):
        name = namespace.meta.key.name
        chosen = _selects(broker.spec.self_service.namespace_selector, namespace.meta.labels)
        if chosen and name not in listed and name != DEFAULT:
            secret = EngineSecret(namespace=name, name=SELF_SERVICE_SECRET)
            yield Grant(name=name, allow_from=[name], engine_secret=secret)


def _selects(selector: Selector, labels: Mapping[str, str]) -> bool:
    for test in selector.match_expressions or ():
        if test.operator in ("In", "NotIn"):
            found = labels.get(test.key) in (test.values or ())
        else:
            found = test.key in labels
        if found != (test.operator in ("In", "Exists")):
            return False
    return (selector.match_labels or {}).items() <= labels.items()


def _unusable(name: str) -> str | None:
    """The schema says the same of listed names. A self-served one comes from Kubernetes."""
    if not re.fullmatch("[a-z0-9]+(-[a-z0-9]+)*", name):
        return "it has two hyphens in a row, so choose another name"
    for word in RESERVED_WORDS:
        if f"-{word}-" in f"-{name}-":
            return (
                f"the word {word} would make its keys another namespace's, so choose another name"
            )
    return None


@lru_cache(maxsize=8192)
def _stems(address: Address) -> tuple[str, ...]:
    """What each of a namespace's keys (after a ~) and channels (after a &) starts with."""
    patterns = (right for right in layout_of(address).engine_rights() if right[0] in "~&")
    return tuple(sorted(f"{pattern} ".partition("*")[0] for pattern in patterns))


class _Territory:
    """Who has which keys and channels. No stem here is the start of another owner's."""

    def __init__(self) -> None:
        self._stems: list[tuple[str, str]] = []

    def add(self, address: Address, owner: str) -> None:
        for stem in _stems(address):
            insort(self._stems, (stem, owner))

    def rival(self, stem: str) -> str | None:
        at = bisect_left(self._stems, (stem, ""))
        for other, owner in self._stems[max(at - 1, 0) : at + 1]:
            if stem.startswith(other) or other.startswith(stem):
                return owner
        return None


def _collision(address: Address, neighbours: Iterable[_Territory]) -> str | None:
    for territory in neighbours:
        for stem in _stems(address):
            if rival := territory.rival(stem):
                what = "channel" if stem[0] == "&" else "keys under"
                return (
                    f"it would share the {what} {stem[1:].strip()} with {rival} on the same "
                    "server, so change its name or a prefix"
                )
    return None
