"""Which engine namespaces each broker has, and who may use them."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from durable_operator.api.base import RESERVED_WORDS
from durable_operator.api.broker import EngineSecret, Grant, Selector
from durable_operator.plan.objects import Broker, Namespace
from durable_operator.plan.problems import Problem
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
    return Address(broker.spec.transport, broker.spec.prefix, grant.name, partition or DEFAULT)


def resolve(
    brokers: Iterable[Broker],
    namespaces: Collection[Namespace],
    servers: Mapping[str, Collection[str]],
) -> dict[str, Tenancy]:
    """`servers` has every name that each broker's server is known by. The older broker wins."""
    tenancies: dict[str, Tenancy] = {}
    owners: list[tuple[set[str], _Prefixes]] = []
    for broker in sorted(brokers, key=lambda each: each.meta.seniority):
        tenancy = tenancies[broker.name] = Tenancy()
        server, own = set(servers.get(broker.name, ())), _Prefixes()
        neighbours = [own, *(prefixes for names, prefixes in owners if names & server)]
        owners.append((server, own))
        for grant in _candidates(broker, namespaces):
            prefix = address_of(broker, grant).effective_prefix
            if why := _unusable(grant.name) or _collision(prefix, neighbours):
                tenancy.refused[grant.name] = (
                    f"Broker {broker.name} refuses the engine namespace {grant.name}: {why}."
                )
            else:
                tenancy.granted[grant.name] = grant
                own.add(prefix, f"namespace {grant.name} of broker {broker.name}")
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


def _stems(prefix: str) -> Iterator[str]:
    """The prefixes among whose own keys or channels all of this one's would fall."""
    for match in re.finditer(f"(?=-(?:{'|'.join(RESERVED_WORDS)})-)", f"{prefix}-"):
        yield prefix[: match.start()]


class _Prefixes:
    def __init__(self) -> None:
        self._owner: dict[str, str] = {}
        self._inside: dict[str, str] = {}

    def add(self, prefix: str, owner: str) -> None:
        self._owner[prefix] = owner
        self._inside |= dict.fromkeys(_stems(prefix), owner)

    def rival(self, prefix: str) -> str | None:
        taken = (self._owner.get(each) for each in (prefix, *_stems(prefix)))
        return next(filter(None, taken), self._inside.get(prefix))


def _collision(prefix: str, neighbours: Iterable[_Prefixes]) -> str | None:
    for prefixes in neighbours:
        if rival := prefixes.rival(prefix):
            return (
                f"its keys, under {prefix}, would meet those of {rival} on the same server, so "
                "change its name or the broker's prefix"
            )
    return None
