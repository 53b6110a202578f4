"""What was found of a broker's server, and the status that says so."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from durable_operator.api.broker import BrokerStatus, EngineLogin, Notice
from durable_operator.brokers.connection import server_type
from durable_operator.brokers.occupancy import BrokerUsage, KeySearch
from durable_operator.model.objects import DurableBroker, Json
from durable_operator.model.problems import ConditionMaker, KubernetesEvent, Problem
from durable_operator.reasons import Reason

_MAX_WARNINGS = 20


@dataclass(frozen=True, slots=True, kw_only=True)
class ServerFacts:
    """Of a Redis. A field is None if the server would not tell it."""

    version: str
    eviction_policy: str | None = None
    persistent: bool | None = None
    has_acl_file: bool | None = None
    default_user_open: bool | None = None
    sentinels_need_login: bool = False
    databases: int | None = None  # how many it has

    def risks(self, makes_users: bool) -> Iterator[Problem]:
        if self.eviction_policy not in (None, "noeviction"):
            is_volatile = str(self.eviction_policy).startswith("volatile")
            dropped = "leases, and steps would run twice" if is_volatile else "jobs and leases"
            yield Problem(
                reason=Reason.EVICTION_POLICY,
                message=f"maxmemory-policy is {self.eviction_policy}, so a full Redis would drop "
                f"{dropped}. Set it to noeviction.",
            )
        if self.persistent is False:
            yield Problem(
                reason=Reason.NO_PERSISTENCE,
                message="A restart would lose every queued job. Set appendonly yes.",
            )
        if self.default_user_open:
            yield Problem(
                reason=Reason.DEFAULT_USER_OPEN,
                message="The default user has no password, so any pod can read and change any "
                "namespace's work. Switch that user off, or give it a password.",
            )
        if self.has_acl_file is False and makes_users:
            yield Problem(
                reason=Reason.USERS_NOT_PERSISTED,
                message="Redis has no aclfile, so after a restart nobody can log in until the "
                "operator has put the users back. Give it a writable aclfile.",
            )
        if self.has_acl_file is None:
            yield Problem(
                reason=Reason.CONFIG_REFUSED,
                message="Redis refuses CONFIG GET, so its persistence cannot be checked. Grant "
                "+config|get to the operator's user, or check with your provider that it persists "
                "and never evicts.",
            )


@dataclass(frozen=True, slots=True, kw_only=True)
class DatabaseFacts:
    version: str
    persistent: bool | None = None  # these two are None if there is no jobs table
    vacuumed: bool | None = None
    sentinels_need_login: ClassVar[bool] = False

    def risks(self, makes_users: bool) -> Iterator[Problem]:
        if self.persistent is False:
            yield Problem(
                reason=Reason.NO_PERSISTENCE,
                message="A crash could lose queued jobs. Set fsync on, and keep the jobs table "
                "logged.",
            )
        if self.vacuumed is False:
            yield Problem(
                reason=Reason.NO_AUTOVACUUM,
                message="Each job leaves dead rows, so the jobs table will grow and slow down. "
                "Switch autovacuum on, for the server and for the table.",
            )


@dataclass(frozen=True, slots=True, kw_only=True, order=True)
class Denial:
    """An entry of Redis's ACL LOG."""

    user: str
    what: str  # key, channel or command
    name: str

    @property
    def problem(self) -> Problem:
        return Problem(
            reason=Reason.ACCESS_DENIED,
            message=f"Redis has denied the user {self.user} the {self.what} {self.name}. Check "
            "the prefix and the namespace of whatever logs in as that user. If they are right, it "
            "needs a right that this login lacks: see the manual's page on the engines.",
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Health:
    """How a broker's server was when its store last looked."""

    problem: Problem | None = None
    facts: ServerFacts | DatabaseFacts | None = None
    server_ids: frozenset[str] = frozenset()  # its id now, and those it had before any failover
    identified: bool = False  # whether it gave an id this time
    users_read: bool = False  # whether it is known which users it had when this leader began
    node_problems: tuple[Problem, ...] = ()  # with its users, its other nodes or its channels
    denials: tuple[Denial, ...] = ()  # the recent ones, of any user
    # Of the engines' users, only while an engine has more than one: those that have a connection,
    # and those that have had none for a while.
    connected_users: frozenset[str] = frozenset()
    idle_users: frozenset[str] = frozenset()
    # This is not `problem`, since pools must go on scaling: only their pods can make room.
    write_refusal: Problem | None = None
    usage: BrokerUsage | None = None  # None until the namespaces have been measured
    search: KeySearch | None = None

    @property
    def for_pools(self) -> "Health":
        """Without the parts that change often, and that no pool's plan reads."""
        return replace(self, usage=None, search=None)


def describe(
    broker: DurableBroker,
    health: Health,
    other_warnings: Sequence[Problem],
    granted: list[str],
    engine_logins: list[EngineLogin],
    operator_namespace: str | None,
    over_quota: Problem | None,
    now: float,
) -> tuple[Json, list[KubernetesEvent]]:
    """`other_warnings` are not about the server's settings, such as a refused namespace."""
    problem = health.problem or health.write_refusal
    facts = health.facts
    maker = ConditionMaker(status=broker.status, generation=broker.meta.generation, now=now)
    risks = facts.risks(makes_users=broker.spec.isolation == "ACL") if facts else ()
    warnings = [*risks, *other_warnings][:_MAX_WARNINGS]

    if problem:
        ready = maker.make("Ready", False, problem.reason, problem.message)
    else:
        product = server_type(broker.spec).product
        ready = maker.make("Ready", True, Reason.CONNECTED, f"{product} is answering.")
    if warnings:
        safe = maker.make("Safe", False, warnings[0].reason, warnings[0].message)
    elif facts:
        safe = maker.make("Safe", True, Reason.NO_WARNINGS, "Nothing was found to warn of.")
    else:
        safe = maker.make("Safe", None, Reason.UNCHECKED, "The server has not been reached.")
    conditions = [ready, safe]
    if over_quota:
        conditions.append(maker.make("OverQuota", True, over_quota.reason, over_quota.message))
    is_unreachable = problem is not None and problem.reason is Reason.BROKER_UNREACHABLE
    status = BrokerStatus(
        observed_generation=broker.meta.generation,
        conditions=conditions,
        reachable=facts is not None and not is_unreachable,
        version=facts.version if facts else None,
        granted_namespaces=granted,
        engine_logins=engine_logins or None,
        operator_namespace=operator_namespace,
        sentinels_need_login=True if facts and facts.sentinels_need_login else None,
        warnings=[Notice(reason=w.reason, message=w.message) for w in warnings] or None,
    )
    changed = [
        each for each in (ready, safe) if each.status != "Unknown" and maker.has_new_reason(each)
    ]
    return status.to_manifest(), [
        KubernetesEvent(reason=c.reason, message=c.message, warning=c.status == "False")
        for c in changed
    ]
