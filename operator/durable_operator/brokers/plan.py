"""A snapshot of one broker in; what should be done about it out."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from durable_operator.api.broker import EngineLogin
from durable_operator.brokers import grants
from durable_operator.brokers.connection import SecretData, location, worker_endpoint
from durable_operator.brokers.databases import (
    Placement,
    PlacementFacts,
    Placements,
    place,
    recorded_placements,
)
from durable_operator.brokers.engines import engine_of
from durable_operator.brokers.grants import Granted, Undecided, Verdict
from durable_operator.brokers.keyspace import Footprint
from durable_operator.brokers.occupancy import Occupancy, Occupant
from durable_operator.brokers.resolved import ResolvedBroker
from durable_operator.brokers.shared_names import with_shared_names
from durable_operator.brokers.status import Denial, Health, describe
from durable_operator.brokers.usage import (
    current_usage,
    over_quota_problem,
    over_quota_summary,
    recorded_usage,
    unserved_warnings,
    usage_status,
)
from durable_operator.model.identity import Installation, engine_namespace_of
from durable_operator.model.objects import DurableBroker, Json, Key, KubernetesNamespace, Secret
from durable_operator.model.problems import KubernetesEvent, Problem
from durable_operator.model.users import User
from durable_operator.reasons import Reason
from durable_pools.queues.layouts import layout_of
from durable_pools.queues.servers import QueueServer

_MAX_DENIALS = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class BrokerSnapshot:
    now: float
    broker: DurableBroker
    endpoint: QueueServer | Problem  # the operator's own
    health: Health
    namespaces: Mapping[Key, KubernetesNamespace] = field(default_factory=dict)
    secrets: SecretData = field(default_factory=dict)
    footprint: Footprint | None = None  # its own, from the last plan
    other_footprints: Collection[Footprint] = ()
    secret_problems: Mapping[Key, Problem] = field(default_factory=dict)  # of refused writes
    operator_namespace: str | None = None
    partitions: Mapping[str, Collection[tuple[str, str]]] = field(default_factory=dict)
    """By engine namespace: the Kubernetes namespace and the partition of each pool that has one."""
    engine_logins: Sequence[EngineLogin] | None = None  # from the last plan, if this leader made it
    placements: Mapping[str, Placement] | None = None  # likewise
    engine_secrets: Mapping[Key, Secret] = field(default_factory=dict)  # as they exist, with others


@dataclass(frozen=True, slots=True, kw_only=True)
class BrokerPlan:
    resolved: ResolvedBroker
    footprint: Footprint
    users: Mapping[str, User | None]  # the engines'. None is to be left as it is.
    engine_logins: Sequence[EngineLogin]
    secrets: Mapping[Key, Json]
    keeps_other_secrets: bool  # some user is left as it is, so no engine's Secret may be deleted
    placements: Mapping[str, Placement]
    occupancy: Occupancy
    status: Json
    events: Sequence[KubernetesEvent]


@dataclass(frozen=True, slots=True, kw_only=True)
class _NamespaceLogins:
    """How the pools and the engine of each namespace reach the server."""

    endpoints: dict[str, QueueServer | Problem] = field(default_factory=dict)  # the pools'
    users: dict[str, User | None] = field(default_factory=dict)
    engines: list[EngineLogin] = field(default_factory=list)
    secrets: dict[Key, Json] = field(default_factory=dict)
    held: set[str] = field(default_factory=set)  # the namespaces whose engines can add no task
    warnings: list[Problem] = field(default_factory=list)


def plan(snapshot: BrokerSnapshot, installation: Installation) -> BrokerPlan:
    broker = snapshot.broker
    endpoint = snapshot.endpoint
    health = snapshot.health
    if isinstance(endpoint, Problem):
        health = replace(health, problem=endpoint)
    verdicts, own, placements = _grant(snapshot, health, installation)
    verdicts, withheld = with_shared_names(
        verdicts, own, snapshot.other_footprints, _partitions(snapshot, verdicts)
    )
    granted = {name: each for name, each in verdicts.items() if isinstance(each, Granted)}
    placed = placements.placed
    usage = current_usage(health.usage, broker)
    logins = _logins(snapshot, verdicts, placed, health, usage.over_quota, installation)

    over_quota = {
        name: over_quota_problem(granted[name], is_held=name in logins.held)
        for name in sorted(usage.over_quota & granted.keys() & placed.keys())
    }
    warnings = [
        *health.node_problems,
        *unserved_warnings(usage.unserved or (), placed),
        *logins.warnings,
        *_denials(snapshot, logins.endpoints.values(), granted, installation),
        *withheld,
    ]
    status, events = describe(
        broker,
        health,
        warnings,
        sorted(logins.endpoints),
        logins.engines,
        snapshot.operator_namespace,
        over_quota_summary(over_quota),
        snapshot.now,
    )
    if broker.spec.redis:
        status |= usage_status(usage, placed, granted)
    reported = recorded_usage(broker).over_quota
    events += (
        KubernetesEvent(reason=problem.reason, message=problem.message, warning=True)
        for name, problem in over_quota.items()
        if name not in reported
    )
    return BrokerPlan(
        resolved=ResolvedBroker(
            name=broker.name,
            verdicts=verdicts,
            endpoints=logins.endpoints,
            unplaced=frozenset(granted.keys() - logins.endpoints.keys()),
            over_quota=over_quota,
        ),
        footprint=own,
        users=logins.users,
        engine_logins=logins.engines,
        secrets=logins.secrets,
        keeps_other_secrets=None in logins.users.values(),
        placements=placed,
        occupancy=_occupancy(snapshot, own, granted, placements, usage.over_quota),
        status=status,
        events=[*events, *placements.events],
    )


def _grant(
    snapshot: BrokerSnapshot, health: Health, installation: Installation
) -> tuple[dict[str, Verdict], Footprint, Placements]:
    """Which namespaces the broker has, and in which databases."""
    broker = snapshot.broker
    server = grants.server_of(broker, health.server_ids, health.identified)
    own = Footprint(seniority=broker.meta.seniority, server=server)
    if snapshot.footprint and snapshot.footprint.server.address == server.address:
        own = replace(own, addresses=snapshot.footprint.addresses)
    verdicts = grants.resolve(broker, snapshot.namespaces.values(), own, snapshot.other_footprints)
    wanted = [each for each in verdicts.values() if isinstance(each, Granted)]
    if not broker.spec.redis:
        anywhere = {each.grant.name: Placement(database=0) for each in wanted}
        own = replace(own, addresses=grants.granted_addresses(verdicts))
        return verdicts, own, Placements(placed=anywhere)

    earlier = recorded_placements(broker) if snapshot.placements is None else snapshot.placements
    # A namespace that cannot be decided on for now keeps its place.
    kept = {name: x for name, x in earlier.items() if isinstance(verdicts.get(name), Undecided)}
    nearby = (x for x in snapshot.other_footprints if server.is_same_as(x.server) is not False)
    taken = {database for other in nearby for database in other.databases}
    where = location(broker.spec)
    facts = PlacementFacts(
        broker=broker,
        url_database=0 if isinstance(where, Problem) else where.db,
        health=health,
        earlier=earlier,
        engine_secrets=snapshot.engine_secrets,
        taken=frozenset(taken | {each.database for each in kept.values()}),
        installation=installation,
    )
    placements = place(wanted, facts)
    placements = replace(placements, placed={**kept, **placements.placed})
    verdicts |= {name: Undecided(problem=why) for name, why in placements.refused.items()}
    databases = frozenset(each.database for each in placements.placed.values())
    own = replace(own, addresses=grants.granted_addresses(verdicts), databases=databases)
    return verdicts, own, placements


def _logins(
    snapshot: BrokerSnapshot,
    verdicts: Mapping[str, Verdict],
    placed: Mapping[str, Placement],
    health: Health,
    over_quota: Collection[str],
    installation: Installation,
) -> _NamespaceLogins:
    broker = snapshot.broker
    endpoint = snapshot.endpoint
    earlier = _earlier_logins(snapshot, installation)
    made = _NamespaceLogins()

    def leave_alone(namespace: str) -> None:
        made.engines.extend(earlier[namespace])
        names = [installation.engine_user(broker.name, namespace)]
        made.users.update(dict.fromkeys([*names, *(x.user for x in earlier[namespace])]))

    for name, verdict in verdicts.items():
        if not isinstance(verdict, Granted):
            made.warnings.append(
                Problem(reason=Reason.NAMESPACE_REFUSED, message=verdict.problem.message)
            )
            if isinstance(verdict, Undecided):
                leave_alone(name)
            continue
        if name in over_quota and verdict.grant.engine_secret:
            made.held.add(name)
        if isinstance(endpoint, Problem) or name not in placed:
            if health.problem:
                made.endpoints[name] = _for_pools(health.problem)
            leave_alone(name)
            continue
        server = endpoint.in_database(placed[name].database)
        made.endpoints[name] = worker_endpoint(server, verdict.grant, snapshot.secrets)
        engine = engine_of(
            verdict,
            broker,
            server,
            snapshot.namespaces,
            earlier[name],
            health,
            installation,
            is_assigned=placed[name].is_assigned,
            is_held=name in made.held,
        )
        if engine is None:
            continue
        made.users.update(engine.users)
        made.engines.extend(engine.logins)
        made.warnings.extend(filter(None, [engine.warning]))
        key = Key.of(engine.secret)
        if made.secrets.setdefault(key, engine.secret) is not engine.secret:
            message = f"Two namespaces name the engine Secret {key}. Give each its own."
            made.warnings.append(Problem(reason=Reason.ENGINE_SECRET_NOT_MADE, message=message))
        elif key in snapshot.secret_problems:
            made.warnings.append(snapshot.secret_problems[key])
    return made


def _for_pools(problem: Problem) -> Problem:
    """A broker's other reasons are for whoever owns it."""
    is_login = problem.reason in (Reason.BROKER_AUTH_FAILED, Reason.ACL_REFUSED)
    reason = Reason.BROKER_AUTH_FAILED if is_login else Reason.BROKER_UNREACHABLE
    return replace(problem, reason=reason)


def _occupancy(
    snapshot: BrokerSnapshot,
    own: Footprint,
    granted: Mapping[str, Granted],
    placements: Placements,
    over_quota: frozenset[str],
) -> Occupancy:
    occupants = (
        Occupant(
            address=granted[name].address,
            database=each.database,
            max_bytes=granted[name].grant.max_bytes,
            entry=each.owner_uid or ("" if each.is_assigned else None),
        )
        for name, each in sorted(placements.placed.items())
        if name in granted
    )
    neighbours = (x for x in snapshot.other_footprints if own.server.is_same_as(x.server))
    return Occupancy(
        occupants=tuple(occupants),
        neighbours=sum(len(each.addresses) for each in neighbours),
        over_quota=over_quota,
        unplaced=placements.to_search_for,
    )


def _partitions(snapshot: BrokerSnapshot, verdicts: Mapping[str, Verdict]) -> dict[str, set[str]]:
    """Of the pools that may use their namespaces."""
    return {
        name: {partition for home, partition in pools if home in (verdict.grant.allow_from or ())}
        for name, pools in snapshot.partitions.items()
        if isinstance(verdict := verdicts.get(name), Granted)
    }


def _earlier_logins(
    snapshot: BrokerSnapshot, installation: Installation
) -> dict[str, list[EngineLogin]]:
    """By namespace. Those of another installation, as after a restore, are left out."""
    broker = snapshot.broker
    logins = snapshot.engine_logins
    if logins is None:
        logins = [EngineLogin(**each) for each in broker.status.get("engineLogins", ())]
    earlier: dict[str, list[EngineLogin]] = defaultdict(list)
    for login in logins:
        if login.user.startswith(installation.engine_user(broker.name, login.namespace)):
            earlier[login.namespace].append(login)
    return earlier


def _denials(
    snapshot: BrokerSnapshot,
    workers: Iterable[QueueServer | Problem],
    granted: Mapping[str, Granted],
    installation: Installation,
) -> list[Problem]:
    """An engine's user that is made elsewhere is known only by the keys that it asks for."""
    broker = snapshot.broker
    if broker.spec.isolation == "ACL":
        prefix = installation.user_prefix(broker.name)
        ours = [each for each in snapshot.health.denials if each.user.startswith(prefix)]
        ours = [each for each in ours if not _is_from_a_hold(each, granted)]
    else:
        users = {each.username for each in workers if not isinstance(each, Problem)}
        ours = [
            x for x in snapshot.health.denials if x.user in users or broker.spec.prefix in x.name
        ]
    return [each.problem for each in ours[:_MAX_DENIALS]]


def _is_from_a_hold(denial: Denial, granted: Mapping[str, Granted]) -> bool:
    """An engine is denied its own task queues only while it is held, which OverQuota reports."""
    own = granted.get(engine_namespace_of(denial.user) or "")
    if own is None:
        return False
    tasks = layout_of(own.address).task_queue("*").partition("*")[0]
    grouped = f"bull:{own.address.effective_prefix}-taskgroup"
    return denial.name.startswith((tasks, f"{grouped}:", f"{grouped}@"))
