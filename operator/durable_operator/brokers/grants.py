"""Which engine namespaces a broker has, and who may use them."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from durable_operator.api.base import RESERVED_WORDS
from durable_operator.api.broker import EngineSecret, Grant, Selector
from durable_operator.brokers.connection import location
from durable_operator.brokers.keyspace import Footprint, KeySpace, Server
from durable_operator.model.objects import Broker, Namespace
from durable_operator.model.parsing import InvalidField, check_key_part
from durable_operator.model.problems import Problem
from durable_pools.queues.layouts import layout_of
from durable_pools.queues.postgres.database import Database
from durable_pools.wire.names import DEFAULT, POSTGRES, Address

SELF_SERVICE_SECRET = "durable-engine"


@dataclass(frozen=True, slots=True)
class Granted:
    grant: Grant
    address: Address


@dataclass(frozen=True, slots=True)
class Denied:
    """The namespace cannot be used, so any logins that it has are withdrawn."""

    problem: Problem


@dataclass(frozen=True, slots=True)
class Undecided:
    """Nothing can be said of the namespace, so it gets no new login and loses none."""

    problem: Problem


Verdict = Granted | Denied | Undecided


def granted_addresses(verdicts: Mapping[str, Verdict]) -> frozenset[Address]:
    return frozenset(each.address for each in verdicts.values() if isinstance(each, Granted))


def address_of(broker: Broker, grant: Grant, partition: str | None = None) -> Address:
    """Raises InvalidField."""
    for name, text in (("keyPrefix", grant.key_prefix), ("controlPrefix", grant.control_prefix)):
        check_key_part(f"{name} of {grant.name} in spec.namespaces", text or "")
    address = Address(broker.spec.transport, broker.spec.prefix, grant.name, partition or DEFAULT)
    if broker.spec.postgres:
        address = replace(address, store=POSTGRES)
    return layout_of(address).kept_apart(grant.key_prefix, grant.control_prefix)


def server_of(
    broker: Broker, ids: frozenset[str] = frozenset(), identified: bool = False
) -> Server:
    where = location(broker.spec)
    if isinstance(where, Database):
        return Server(f"{where} {where.jobs_table}", ids, identified, POSTGRES)
    return Server(None if isinstance(where, Problem) else str(where), ids, identified)


def resolve(
    broker: Broker, namespaces: Collection[Namespace], own: Footprint, others: Collection[Footprint]
) -> dict[str, Verdict]:
    """The verdict on each engine namespace that the broker lists or selects.

    `own` has the broker's server as it is known now, and the addresses that it had granted.

    An address that is already granted keeps its keys against any new one. A new one is granted
    only once it is known to share no key with another broker's on the same server.
    """
    verdicts: dict[str, Verdict] = {}
    addressed = []
    for grant in _candidates(broker, namespaces):
        try:
            addressed.append(Granted(grant, address_of(broker, grant)))
        except InvalidField as error:
            message = f"Broker {broker.name} cannot be used for {grant.name}: {error}"
            verdicts[grant.name] = Undecided(Problem("InvalidSpec", message))

    taken = KeySpace()
    for wanted in sorted(addressed, key=lambda each: each.address not in own.addresses):
        name, address = wanted.grant.name, wanted.address
        if why := unusable_name(name):
            verdicts[name] = _denied(own, name, why)
        elif shared := taken.overlap(address):
            verdicts[name] = _collides(own, name, shared, own)
        elif objection := objection_to(address, own, others):
            verdicts[name] = objection
        else:
            verdicts[name] = wanted
            taken.add(address)
    return verdicts


def objection_to(
    address: Address, own: Footprint, others: Collection[Footprint]
) -> Denied | Undecided | None:
    """Why the keys that other brokers have granted stand in the way of this address."""
    is_new, doubt = address not in own.addresses, None
    for other in others:
        same_server = own.server.is_same_as(other.server)
        if same_server is False or not (shared := other.keys.overlap(address)):
            continue
        # Both have it only if their servers were once different. Then the older broker wins.
        if same_server and (is_new or other.seniority < own.seniority):
            return _collides(own, address.namespace, shared, other)
        if is_new:
            unknown = other.broker if own.server.identified else own.broker
            message = (
                f"Broker {own.broker} cannot yet grant the engine namespace {address.namespace}. "
                f"It would share {shared} of broker {other.broker} if the two are on one server, "
                f"and the server of {unknown} has not identified itself. Make it reachable and "
                "on Redis allow the operator's user INFO, or change a name or a prefix."
            )
            reason = "NamespaceNotGranted" if own.server.identified else "BrokerUnreachable"
            doubt = Undecided(Problem(reason, message))
    return doubt


def recorded_footprint(broker: Broker, namespaces: Collection[Namespace]) -> Footprint:
    """What the broker's status says that an earlier leader granted, if it is of this very spec."""
    status, unidentified = broker.status, server_of(broker)
    nothing = Footprint(broker.meta.seniority, unidentified)
    if status.get("observedGeneration") != broker.meta.generation:
        return nothing
    addresses = granted_addresses(resolve(broker, namespaces, nothing, []))
    if "grantedNamespaces" in status:
        names = set(status["grantedNamespaces"])
    else:  # The first release recorded only what it refused.
        warnings = " ".join(each["message"] for each in status.get("warnings", ()))
        refused = re.findall(r"refuses the engine namespace (\S+):", warnings)
        names = {address.namespace for address in addresses} - set(refused)
    granted = frozenset(address for address in addresses if address.namespace in names)
    return Footprint(broker.meta.seniority, unidentified, granted)


def unusable_name(name: str) -> str | None:
    """The CRD's schema refuses such a name in a list, but self-service takes it from Kubernetes."""
    if not re.fullmatch("[a-z0-9]+(-[a-z0-9]+)*", name):
        return "it is not letters and digits with single hyphens between, so choose another name"
    for word in RESERVED_WORDS:
        if f"-{word}-" in f"-{name}-":
            return (
                f"the word {word} would make its keys another namespace's, so choose another name"
            )
    return None


def _denied(own: Footprint, name: str, why: str) -> Denied:
    message = f"Broker {own.broker} refuses the engine namespace {name}: {why}."
    return Denied(Problem("NamespaceNotGranted", message))


def _collides(own: Footprint, name: str, shared: str, other: Footprint) -> Denied:
    where = f"of broker {other.broker} on the same server"
    return _denied(own, name, f"it would share {shared} {where}, so change its name or a prefix")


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
