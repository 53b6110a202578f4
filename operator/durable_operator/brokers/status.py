"""What was found of a broker's server, and the status that says so."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from durable_operator.api.broker import BrokerStatus, Notice
from durable_operator.model.objects import Broker, Json
from durable_operator.model.problems import Conditions, Event, Problem

_MAX_WARNINGS = 20


@dataclass(frozen=True, slots=True)
class ServerFacts:
    """Of a Redis. A field is None if the server would not tell it."""

    version: str
    eviction_policy: str | None = None
    persistent: bool | None = None
    has_acl_file: bool | None = None
    default_user_open: bool | None = None
    sentinels_need_login: bool = False


@dataclass(frozen=True, slots=True)
class DatabaseFacts:
    version: str
    persistent: bool | None = None  # these two are None if there is no jobs table
    vacuumed: bool | None = None


@dataclass(frozen=True, slots=True)
class Health:
    """How a broker's server was when its store last looked."""

    problem: Problem | None = None
    facts: ServerFacts | DatabaseFacts | None = None
    server_ids: frozenset[str] = frozenset()  # given by it now, or before a restart or a failover
    identified: bool = False  # whether it gave an id this time
    users_read: bool = False  # whether it is known which users it had when this leader began
    node_problems: tuple[Problem, ...] = ()  # of its replicas and Sentinels


def describe(
    broker: Broker,
    health: Health,
    faults: Sequence[Problem],
    granted: list[str],
    operator_namespace: str | None,
    now: float,
) -> tuple[Json, list[Event]]:
    """`faults` are those that leave the broker Ready, such as a namespace that was refused."""
    problem, facts = health.problem, health.facts
    maker = Conditions(broker.status, broker.meta.generation, now)
    risks = list(_database_risks(facts)) if isinstance(facts, DatabaseFacts) else []
    if isinstance(facts, ServerFacts):
        risks = list(_redis_risks(facts, broker.spec.isolation == "ACL"))
    warnings = [*risks, *faults][:_MAX_WARNINGS]

    if problem:
        ready = maker.make("Ready", False, problem.reason, problem.message)
    else:
        product = "PostgreSQL" if broker.spec.postgres else "Redis"
        ready = maker.make("Ready", True, "Connected", f"{product} is answering.")
    if warnings:
        safe = maker.make("Safe", False, warnings[0].reason, warnings[0].message)
    elif facts:
        safe = maker.make("Safe", True, "NoWarnings", "Nothing was found to warn of.")
    else:
        safe = maker.make("Safe", None, "Unchecked", "The server has not been reached.")
    status = BrokerStatus(
        observed_generation=broker.meta.generation,
        conditions=[ready, safe],
        reachable=facts is not None and not (problem and problem.reason == "BrokerUnreachable"),
        version=facts.version if facts else None,
        granted_namespaces=granted,
        operator_namespace=operator_namespace,
        sentinels_need_login=(isinstance(facts, ServerFacts) and facts.sentinels_need_login)
        or None,
        warnings=[Notice(reason=w.reason, message=w.message) for w in warnings] or None,
    )
    news = [each for each in (ready, safe) if each.status != "Unknown" and maker.is_news(each)]
    return status.to_manifest(), [Event(c.reason, c.message, c.status == "False") for c in news]


def _database_risks(facts: DatabaseFacts) -> Iterator[Problem]:
    if facts.persistent is False:
        yield Problem(
            "NoPersistence",
            "A crash could lose queued jobs. Set fsync on, and keep the jobs table logged.",
        )
    if facts.vacuumed is False:
        yield Problem(
            "NoAutovacuum",
            "Each job leaves dead rows, so the jobs table will grow and slow down. Switch "
            "autovacuum on, for the server and for the table.",
        )


def _redis_risks(facts: ServerFacts, makes_users: bool) -> Iterator[Problem]:
    if facts.eviction_policy not in (None, "noeviction"):
        yield Problem(
            "EvictionPolicy",
            f"maxmemory-policy is {facts.eviction_policy}, so a full Redis would drop jobs and "
            "leases. Set it to noeviction.",
        )
    if facts.persistent is False:
        yield Problem("NoPersistence", "A restart would lose every queued job. Set appendonly yes.")
    if facts.default_user_open:
        yield Problem(
            "DefaultUserOpen",
            "The default user has no password, so any pod can read and change any namespace's "
            "work. Switch that user off, or give it a password.",
        )
    if facts.has_acl_file is False and makes_users:
        yield Problem(
            "UsersNotPersisted",
            "Redis has no aclfile, so after a restart nobody can log in until the operator has put "
            "the users back. Give it a writable aclfile.",
        )
    if facts.has_acl_file is None:
        yield Problem(
            "ConfigRefused",
            "Redis refuses CONFIG GET, so its persistence cannot be checked. Grant +config|get to "
            "the operator's user, or check with your provider that it persists and never evicts.",
        )
