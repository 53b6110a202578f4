"""A snapshot of one broker in; what should be done about it out."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from durable_operator.api.broker import EngineLogin
from durable_operator.brokers import grants
from durable_operator.brokers.connection import SecretData, worker_endpoint
from durable_operator.brokers.engines import engine_of
from durable_operator.brokers.grants import Granted, Undecided, Verdict
from durable_operator.brokers.keyspace import Footprint
from durable_operator.brokers.resolved import ResolvedBroker
from durable_operator.brokers.shared_names import with_shared_names
from durable_operator.brokers.status import Health, describe
from durable_operator.model.identity import Installation
from durable_operator.model.objects import DurableBroker, Json, Key, KubernetesNamespace
from durable_operator.model.problems import KubernetesEvent, Problem
from durable_operator.model.users import User
from durable_operator.reasons import Reason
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


@dataclass(frozen=True, slots=True, kw_only=True)
class BrokerPlan:
    resolved: ResolvedBroker
    footprint: Footprint
    users: Mapping[str, User | None]  # the engines'. None is to be left as it is.
    engine_logins: Sequence[EngineLogin]
    secrets: Mapping[Key, Json]
    keeps_other_secrets: bool  # some user is left as it is, so no engine's Secret may be deleted
    status: Json
    events: Sequence[KubernetesEvent]


def plan(snapshot: BrokerSnapshot, installation: Installation) -> BrokerPlan:
    broker = snapshot.broker
    endpoint = snapshot.endpoint
    health = snapshot.health
    server = grants.server_of(broker, health.server_ids, health.identified)
    own = Footprint(seniority=broker.meta.seniority, server=server)
    if snapshot.footprint and snapshot.footprint.server.address == server.address:
        own = replace(own, addresses=snapshot.footprint.addresses)
    verdicts = grants.resolve(broker, snapshot.namespaces.values(), own, snapshot.other_footprints)
    own = replace(own, addresses=grants.granted_addresses(verdicts))
    verdicts, withheld = with_shared_names(
        verdicts, own, snapshot.other_footprints, _partitions(snapshot, verdicts)
    )

    endpoints: dict[str, QueueServer | Problem] = {}
    users: dict[str, User | None] = {}
    secrets: dict[Key, Json] = {}
    earlier = _earlier_logins(snapshot, installation)
    logins: list[EngineLogin] = []
    warnings = list(health.node_problems)

    def leave_alone(namespace: str) -> None:
        logins.extend(earlier[namespace])
        names = (login.user for login in earlier[namespace])
        users.update(dict.fromkeys([installation.engine_user(broker.name, namespace), *names]))

    for name, verdict in verdicts.items():
        if not isinstance(verdict, Granted):
            warnings.append(
                Problem(reason=Reason.NAMESPACE_REFUSED, message=verdict.problem.message)
            )
            if isinstance(verdict, Undecided):
                leave_alone(name)
        elif isinstance(endpoint, Problem):
            endpoints[name] = endpoint
            leave_alone(name)
        else:
            endpoints[name] = worker_endpoint(endpoint, verdict.grant, snapshot.secrets)
            if engine := engine_of(
                verdict, broker, endpoint, snapshot.namespaces, earlier[name], health, installation
            ):
                users |= engine.users
                logins += engine.logins
                warnings += filter(None, [engine.warning])
                key = Key.of(engine.secret)
                if secrets.setdefault(key, engine.secret) is not engine.secret:
                    message = f"Two namespaces name the engine Secret {key}. Give each its own."
                    warnings.append(Problem(reason=Reason.ENGINE_SECRET_NOT_MADE, message=message))
                elif key in snapshot.secret_problems:
                    warnings.append(snapshot.secret_problems[key])

    status, events = describe(
        broker,
        replace(health, problem=endpoint) if isinstance(endpoint, Problem) else health,
        [*warnings, *_denials(snapshot, endpoints.values(), installation), *withheld],
        sorted(endpoints),
        logins,
        snapshot.operator_namespace,
        snapshot.now,
    )
    return BrokerPlan(
        resolved=ResolvedBroker(name=broker.name, verdicts=verdicts, endpoints=endpoints),
        footprint=own,
        users=users,
        engine_logins=logins,
        secrets=secrets,
        keeps_other_secrets=None in users.values(),
        status=status,
        events=events,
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
    snapshot: BrokerSnapshot, workers: Iterable[QueueServer | Problem], installation: Installation
) -> list[Problem]:
    """An engine's user that is made elsewhere is known only by the keys that it asks for."""
    broker = snapshot.broker
    if broker.spec.isolation == "ACL":
        prefix = installation.user_prefix(broker.name)
        ours = [each for each in snapshot.health.denials if each.user.startswith(prefix)]
    else:
        users = {each.username for each in workers if not isinstance(each, Problem)}
        ours = [
            x for x in snapshot.health.denials if x.user in users or broker.spec.prefix in x.name
        ]
    return [each.problem for each in ours[:_MAX_DENIALS]]
