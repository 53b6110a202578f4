"""A snapshot of one broker in; what should be done about it out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from durable_operator.brokers import grants
from durable_operator.brokers.connection import SecretData, worker_endpoint
from durable_operator.brokers.engines import engine_of
from durable_operator.brokers.grants import Granted, Undecided
from durable_operator.brokers.keyspace import Footprint
from durable_operator.brokers.resolved import ResolvedBroker
from durable_operator.brokers.status import Health, describe
from durable_operator.model.identity import Installation
from durable_operator.model.objects import Broker, Json, Key, Namespace
from durable_operator.model.problems import Event, Problem
from durable_operator.model.users import User
from durable_pools.queues.servers import QueueServer


@dataclass(frozen=True, slots=True)
class Snapshot:
    now: float
    broker: Broker
    endpoint: QueueServer | Problem  # the operator's own
    health: Health
    namespaces: Mapping[Key, Namespace] = field(default_factory=dict)
    secrets: SecretData = field(default_factory=dict)
    footprint: Footprint | None = None  # its own, from the last plan
    other_footprints: Collection[Footprint] = ()
    secret_problems: Mapping[Key, Problem] = field(default_factory=dict)  # of refused writes
    operator_namespace: str | None = None


@dataclass(frozen=True, slots=True)
class Plan:
    resolved: ResolvedBroker
    footprint: Footprint
    users: Mapping[str, User | None]  # the engines'. None is to be left as it is.
    secrets: Mapping[Key, Json]
    keeps_other_secrets: bool  # one that is not in `secrets` may be of a user that is left as it is
    status: Json
    events: Sequence[Event]


def plan(snapshot: Snapshot, installation: Installation) -> Plan:
    broker, endpoint, health = snapshot.broker, snapshot.endpoint, snapshot.health
    server = grants.server_of(broker, health.server_ids, health.identified)
    own = Footprint(broker.meta.seniority, server)
    if snapshot.footprint and snapshot.footprint.server.address == server.address:
        own = replace(own, addresses=snapshot.footprint.addresses)
    verdicts = grants.resolve(broker, snapshot.namespaces.values(), own, snapshot.other_footprints)

    endpoints: dict[str, QueueServer | Problem] = {}
    users: dict[str, User | None] = {}
    secrets: dict[Key, Json] = {}
    warnings = list(health.node_problems)
    for name, verdict in verdicts.items():
        if not isinstance(verdict, Granted):
            warnings.append(Problem("NamespaceRefused", verdict.problem.message))
            if isinstance(verdict, Undecided):
                users[installation.engine_user(broker.name, name)] = None
        elif isinstance(endpoint, Problem):
            endpoints[name] = endpoint
            users[installation.engine_user(broker.name, name)] = None
        else:
            endpoints[name] = worker_endpoint(endpoint, verdict.grant, snapshot.secrets)
            if engine := engine_of(verdict, broker, endpoint, snapshot.namespaces, installation):
                users[engine.user_name], key = engine.user, Key.of(engine.secret)
                if secrets.setdefault(key, engine.secret) is not engine.secret:
                    message = f"Two namespaces name the engine Secret {key}. Give each its own."
                    warnings.append(Problem("EngineSecretNotMade", message))
                elif key in snapshot.secret_problems:
                    warnings.append(snapshot.secret_problems[key])

    status, events = describe(
        broker,
        replace(health, problem=endpoint) if isinstance(endpoint, Problem) else health,
        warnings,
        sorted(endpoints),
        snapshot.operator_namespace,
        snapshot.now,
    )
    return Plan(
        ResolvedBroker(broker.name, verdicts, endpoints),
        replace(own, addresses=grants.granted_addresses(verdicts)),
        users,
        secrets,
        None in users.values(),
        status,
        events,
    )
