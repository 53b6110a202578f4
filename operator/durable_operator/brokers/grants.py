"""Which engine namespaces a broker has, and who may use them."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from durable_operator.api.base import RESERVED_WORDS
from durable_operator.api.broker import EngineSecret, Grant, Selector
from durable_operator.brokers.connection import location, server_type
from durable_operator.brokers.keyspace import Footprint, KeySpace, Server
from durable_operator.brokers.migrations import granted_by_0_1_0
from durable_operator.model.objects import DurableBroker, KubernetesNamespace
from durable_operator.model.parsing import InvalidField, check_key_part
from durable_operator.model.problems import Problem
from durable_operator.reasons import Reason
from durable_pools.queues.layouts import layout_of
from durable_pools.wire.names import DEFAULT, Address

SELF_SERVICE_SECRET = "durable-engine"


@dataclass(frozen=True, slots=True, kw_only=True)
class Granted:
    grant: Grant
    address: Address
    # How its engine's rights differ from the layout's. `shared_names.py` decides these.
    withheld: frozenset[str] = frozenset()
    added: frozenset[str] = frozenset()
    owner: KubernetesNamespace | None = None  # that has it by self-service

    @property
    def owner_uid(self) -> str | None:
        return self.owner.meta.uid if self.owner else None

    @property
    def other_channels(self) -> frozenset[str]:
        """The control channels that its pools may listen on, besides the namespace's own."""
        return frozenset(right[1:] for right in self.added if right[0] == "&")


@dataclass(frozen=True, slots=True, kw_only=True)
class Denied:
    """The namespace cannot be used, so any logins that it has are withdrawn."""

    problem: Problem


@dataclass(frozen=True, slots=True, kw_only=True)
class Undecided:
    """It is not known whether the namespace can be used, so it gets no new login and loses none."""

    problem: Problem


Verdict = Granted | Denied | Undecided


def granted_addresses(verdicts: Mapping[str, Verdict]) -> frozenset[Address]:
    return frozenset(each.address for each in verdicts.values() if isinstance(each, Granted))


def address_of(broker: DurableBroker, grant: Grant, partition: str | None = None) -> Address:
    """Raises InvalidField."""
    for name, text in (("keyPrefix", grant.key_prefix), ("controlPrefix", grant.control_prefix)):
        check_key_part(f"{name} of {grant.name} in spec.namespaces", text or "")
    address = Address(
        broker.spec.transport,
        prefix=broker.spec.prefix,
        namespace=grant.name,
        partition=partition or DEFAULT,
        store=server_type(broker.spec).store,
    )
    return layout_of(address).kept_apart(grant.key_prefix, grant.control_prefix)


def server_of(
    broker: DurableBroker, ids: frozenset[str] = frozenset(), identified: bool = False
) -> Server:
    where = location(broker.spec)
    address = None if isinstance(where, Problem) else where.location
    store = server_type(broker.spec).store
    return Server(address=address, ids=ids, identified=identified, store=store)


def resolve(
    broker: DurableBroker,
    namespaces: Collection[KubernetesNamespace],
    own: Footprint,
    others: Collection[Footprint],
) -> dict[str, Verdict]:
    """The verdict on each engine namespace that the broker lists or selects.

    `own` has the broker's server as it is known now, and the addresses that it had granted.

    An address that is already granted keeps its keys against any new one. A new one is granted
    only once it is known to share no key with another broker's on the same server.
    """
    verdicts: dict[str, Verdict] = {}
    addressed = []
    for grant, owner in _requested_grants(broker, namespaces):
        try:
            addressed.append(Granted(grant=grant, address=address_of(broker, grant), owner=owner))
        except InvalidField as error:
            message = f"Broker {broker.name} cannot be used for {grant.name}: {error}"
            verdicts[grant.name] = Undecided(
                problem=Problem(reason=Reason.INVALID_SPEC, message=message)
            )

    taken = KeySpace()
    for wanted in sorted(addressed, key=lambda each: each.address not in own.addresses):
        name = wanted.grant.name
        address = wanted.address
        if why := unusable_name(name):
            verdicts[name] = _denied(own, name, why)
        elif shared := taken.overlap(address, address in own.addresses):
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
    """Why this address cannot be granted beside those of other brokers. None if it can."""
    is_new = address not in own.addresses
    undecided = None
    for other in others:
        same_server = own.server.is_same_as(other.server)
        if same_server is False or not (shared := other.keys.overlap(address, not is_new)):
            continue
        # Two brokers can both have granted these keys, if their addresses once led to different
        # servers. The older broker then keeps them.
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
            reason = (
                Reason.NAMESPACE_NOT_GRANTED if own.server.identified else Reason.BROKER_UNREACHABLE
            )
            undecided = Undecided(problem=Problem(reason=reason, message=message))
    return undecided


def recorded_footprint(
    broker: DurableBroker, namespaces: Collection[KubernetesNamespace]
) -> Footprint:
    """What the status says that an earlier leader granted. Nothing if the spec has changed."""
    status = broker.status
    unidentified = server_of(broker)
    databases = frozenset(each["database"] for each in status.get("namespaces", ()))
    nothing = Footprint(seniority=broker.meta.seniority, server=unidentified, databases=databases)
    if status.get("observedGeneration") != broker.meta.generation:
        return nothing
    asked = set()
    for grant, _ in _requested_grants(broker, namespaces):
        with suppress(InvalidField):
            asked.add(address_of(broker, grant))
    if "grantedNamespaces" in status:
        names = set(status["grantedNamespaces"])
    else:
        names = granted_by_0_1_0(status, (address.namespace for address in asked))
    recorded = replace(nothing, addresses=frozenset(x for x in asked if x.namespace in names))
    granted = granted_addresses(resolve(broker, namespaces, recorded, [])) & recorded.addresses
    return replace(nothing, addresses=granted)


def unusable_name(name: str) -> str | None:
    """Why a name cannot be an engine namespace's.

    The CRD's schema already refuses such a name in spec.namespaces. But self-service takes its
    names from Kubernetes namespaces, which that schema never sees.
    """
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
    return Denied(problem=Problem(reason=Reason.NAMESPACE_NOT_GRANTED, message=message))


def _collides(own: Footprint, name: str, shared: str, other: Footprint) -> Denied:
    where = f"of broker {other.broker} on the same server"
    return _denied(own, name, f"it would share {shared} {where}, so change its name or a prefix")


def _requested_grants(
    broker: DurableBroker, namespaces: Collection[KubernetesNamespace]
) -> Iterator[tuple[Grant, KubernetesNamespace | None]]:
    """Each with the Kubernetes namespace that asks for it by self-service, if one does."""
    listed = {grant.name: grant for grant in broker.spec.namespaces or ()}
    yield from ((grant, None) for grant in listed.values())
    if broker.spec.self_service is None:
        return
    for namespace in sorted(namespaces, key=lambda each: each.meta.seniority):
        name = namespace.meta.key.name
        chosen = _selects(broker.spec.self_service.namespace_selector, namespace.meta.labels)
        if chosen and name not in listed and name != DEFAULT:
            secret = EngineSecret(namespace=name, name=SELF_SERVICE_SECRET)
            yield Grant(name=name, allow_from=[name], engine_secret=secret), namespace


def _selects(selector: Selector, labels: Mapping[str, str]) -> bool:
    for test in selector.match_expressions or ():
        if test.operator in ("In", "NotIn"):
            found = labels.get(test.key) in (test.values or ())
        else:
            found = test.key in labels
        if found != (test.operator in ("In", "Exists")):
            return False
    return (selector.match_labels or {}).items() <= labels.items()
