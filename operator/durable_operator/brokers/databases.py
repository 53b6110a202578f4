"""Which Redis database each of a broker's namespaces is in.

The model. SCAN ignores a user's key patterns, so an engine sees every key name in its own database,
and in database 0, where a connection starts. So a new namespace is *assigned* a spare database, if
the operator writes its engine's Secret. A namespace is *placed* once its database is decided. Until
then it has no login and no Secret.

No job is ever moved, so a namespace must never change its database. The choice is kept three times:

- in the broker's status, which a restore from a backup drops;
- in a signed label on the engine's Secret, which a restore keeps;
- in the *register*, a hash in the database itself, which lasts for as long as the jobs do.

A namespace that is in none of them is new, unless an earlier version granted it, or it has keys in
the url's database. Those stay where they are.

The status and the register also say which Kubernetes namespace a self-service one belongs to. One
that is made again under the same name gets another database. The old keys are not deleted, since
the operator cannot always tell such a namespace from one that is being restored.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from durable_operator.brokers.grants import Granted
from durable_operator.brokers.migrations import granted_before_0_2_0
from durable_operator.brokers.occupancy import KeySearch
from durable_operator.brokers.status import Health, ServerFacts
from durable_operator.model.identity import Installation
from durable_operator.model.objects import DATABASE_LABEL, DurableBroker, Key, Secret
from durable_operator.model.problems import KubernetesEvent, Problem
from durable_operator.reasons import Reason
from durable_pools.wire.names import Address

_DEFAULT_DATABASES = 16  # that Redis has unless it is told otherwise


@dataclass(frozen=True, slots=True, kw_only=True)
class Placement:
    database: int
    is_assigned: bool = False  # otherwise the database is the grant's, or the url's
    owner_uid: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Placements:
    """By namespace. One that is neither placed nor refused waits for the server, or a search."""

    placed: Mapping[str, Placement] = field(default_factory=dict)
    refused: Mapping[str, Problem] = field(default_factory=dict)
    to_search_for: frozenset[Address] = frozenset()
    events: tuple[KubernetesEvent, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class PlacementFacts:
    broker: DurableBroker
    url_database: int
    health: Health
    earlier: Mapping[str, Placement]
    engine_secrets: Mapping[Key, Secret]
    taken: frozenset[int]  # by the brokers that may be on the same server
    installation: Installation

    @property
    def database_count(self) -> int | None:
        facts = self.health.facts
        return facts.databases if isinstance(facts, ServerFacts) else None


def recorded_placements(broker: DurableBroker) -> dict[str, Placement]:
    return {
        each["name"]: Placement(
            database=each["database"],
            is_assigned=each.get("assigned", False),
            owner_uid=each.get("ownerUid"),
        )
        for each in broker.status.get("namespaces", ())
    }


def database_label(address: Address, database: int, installation: Installation) -> str:
    """It is signed, since a tenant who could choose a database could scan a neighbour's."""
    signature = installation.derive("database", address.effective_prefix, database)
    return f"{database}-{signature[:32]}"


def place(wanted: Collection[Granted], facts: PlacementFacts) -> Placements:
    taken = {facts.url_database, *facts.taken}
    taken |= {each.grant.database for each in wanted if each.grant.database is not None}
    legacy = granted_before_0_2_0(facts.broker.status, (each.grant.name for each in wanted))
    placed: dict[str, Placement] = {}
    # The status goes first, so that an old label cannot claim a database that has been given again.
    for each in sorted(wanted, key=lambda each: each.grant.name not in facts.earlier):
        if found := _existing(each, facts, taken, is_legacy=each.grant.name in legacy):
            placed[each.grant.name] = found
            taken.add(found.database)
    if facts.health.problem and not facts.health.facts:
        return Placements(placed=placed)

    refused = {}
    searched = set()
    events = []
    search = facts.health.search
    for each in (each for each in wanted if each.grant.name not in placed):
        name = each.grant.name
        if why := _unsafe(facts):
            refused[name] = _refusal(facts.broker, name, why)
        elif not _needs_search(each, facts):
            placed[name] = _unassigned(each, facts)
        elif search is None or each.address not in search.asked:
            searched.add(each.address)
        elif found := _after_search(each, facts, search, taken):
            placed[name] = found
            taken.add(found.database)
            left = _predecessors(each, search) - {found.database}
            events += [_remade(facts.broker, name, database) for database in sorted(left)]
        else:
            searched.add(each.address)  # again and again, to see when the keys have gone
            why = (
                "Redis has the keys of an earlier Kubernetes namespace of that name, and no "
                "database to spare. Delete the namespace's pools, and run: kubectl durable purge "
                f"{name} --broker {facts.broker.name}"
            )
            refused[name] = _refusal(facts.broker, name, why)
    return Placements(
        placed=placed, refused=refused, to_search_for=frozenset(searched), events=tuple(events)
    )


def _existing(
    granted: Granted, facts: PlacementFacts, taken: Collection[int], is_legacy: bool
) -> Placement | None:
    """Where a namespace is that was granted before. None if it may be new."""
    grant = granted.grant
    earlier = facts.earlier.get(grant.name)
    secret = _engine_secret(granted, facts)
    labelled = _labelled_database(granted.address, secret, facts.installation)
    if earlier and _may_inherit(granted, earlier.owner_uid):
        assigned = earlier.database if earlier.is_assigned else None
    elif labelled is not None and labelled not in taken:
        assigned = labelled
    elif is_legacy or (secret and DATABASE_LABEL not in secret.meta.labels):
        assigned = None
    else:
        return None
    if assigned is None or grant.database not in (None, assigned):
        return _unassigned(granted, facts)
    if assigned >= (facts.database_count or assigned + 1):  # the url now leads to another server
        return None
    return Placement(database=assigned, is_assigned=True, owner_uid=granted.owner_uid)


def _engine_secret(granted: Granted, facts: PlacementFacts) -> Secret | None:
    wanted = granted.grant.engine_secret
    secret = facts.engine_secrets.get(Key(wanted.namespace, wanted.name)) if wanted else None
    # The cache may not have heard yet that the Secret went with an earlier Kubernetes namespace.
    if secret and granted.owner and secret.meta.created < granted.owner.meta.created:
        return None
    return secret


def _labelled_database(
    address: Address, secret: Secret | None, installation: Installation
) -> int | None:
    label = secret.meta.labels.get(DATABASE_LABEL, "") if secret else ""
    number = label.partition("-")[0]
    if number.isdecimal() and label == database_label(address, int(number), installation):
        return int(number)
    return None


def _may_inherit(granted: Granted, earlier_uid: str | None) -> bool:
    owner = granted.owner
    return not (owner and earlier_uid) or earlier_uid == owner.meta.uid or owner.is_restored


def _unassigned(granted: Granted, facts: PlacementFacts) -> Placement:
    asked = granted.grant.database
    database = facts.url_database if asked is None else asked
    return Placement(database=database, owner_uid=granted.owner_uid)


def _unsafe(facts: PlacementFacts) -> str | None:
    """Why the server gets no new namespace."""
    server = facts.health.facts
    if not isinstance(server, ServerFacts):
        return None
    if (server.eviction_policy or "").startswith("allkeys"):
        return (
            f"Redis has the maxmemory-policy {server.eviction_policy}, so it drops jobs when it "
            "is full, and their runs would hang. Set it to noeviction"
        )
    if server.default_user_open and facts.broker.spec.isolation == "ACL":
        return (
            "Redis's default user has no password, so any pod could read and change its work. "
            "Give that user a password or switch it off, and name the operator's login in "
            "spec.redis.credentialsSecretRef"
        )
    return None


def _needs_search(granted: Granted, facts: PlacementFacts) -> bool:
    grant = granted.grant
    if grant.engine_secret is None or grant.database is not None:
        return False
    return granted.owner is not None or bool(_spare_databases(facts))


def _spare_databases(facts: PlacementFacts) -> list[int]:
    """In the order in which they are given. None if the url itself chooses a database.

    Other apps on the server tend to use the lowest numbers, and their databases may be empty for
    now. The first 16 are used up first, since a Redis with the default setting can load only those.
    """
    count = 0 if facts.url_database else facts.database_count or 0
    return [*range(min(count, _DEFAULT_DATABASES) - 1, 0, -1), *range(_DEFAULT_DATABASES, count)]


def _predecessors(granted: Granted, search: KeySearch) -> set[int]:
    """The databases that earlier Kubernetes namespaces of the same name were in."""
    entries = search.entries.get(granted.address, {})
    return {database for database, uid in entries.items() if not _may_inherit(granted, uid)}


def _after_search(
    granted: Granted, facts: PlacementFacts, search: KeySearch, taken: Collection[int]
) -> Placement | None:
    """None if the only place for it has a predecessor's keys."""
    uid = granted.owner_uid
    entries = search.entries.get(granted.address, {})
    predecessors = _predecessors(granted, search)
    has_keys = granted.address in search.with_keys
    database: int | None
    if own := entries.keys() - predecessors:
        database = min(own, key=lambda each: (entries[each] != uid, each))
    elif has_keys and facts.url_database not in predecessors:
        database = facts.url_database
    else:
        spare = (x for x in _spare_databases(facts) if x not in taken and x not in search.in_use)
        database = next(spare, None if has_keys else facts.url_database)
    if database is None:
        return None
    return Placement(database=database, is_assigned=database != facts.url_database, owner_uid=uid)


def _refusal(broker: DurableBroker, name: str, why: str) -> Problem:
    message = f"Broker {broker.name} does not grant the new engine namespace {name}: {why}."
    return Problem(reason=Reason.NAMESPACE_NOT_GRANTED, message=message)


def _remade(broker: DurableBroker, name: str, database: int) -> KubernetesEvent:
    return KubernetesEvent(
        reason=Reason.NAMESPACE_REMADE,
        message=f"The Kubernetes namespace {name} was made again, and starts with no jobs. The old "
        f"one's are still in database {database}. To remove them, run: kubectl durable purge "
        f"{name} --broker {broker.name} --database {database}",
        warning=True,
    )
