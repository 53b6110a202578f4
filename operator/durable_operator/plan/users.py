"""The Redis users that a broker should have, and the engines' Secrets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from hashlib import sha256

from durable_operator.api.crds import BROKER
from durable_operator.plan.admission import Site, tenant_endpoint
from durable_operator.plan.grants import address_of
from durable_operator.plan.identity import Access, Installation
from durable_operator.plan.objects import ACCESS_ANNOTATION, Json, Key, Namespace, Pod
from durable_operator.plan.problems import Problem
from durable_operator.plan.secrets import child_metadata, secret
from durable_pools.queues.layouts import layout_of

# Seconds beyond its drain timeout for which a pod keeps a grant that has been withdrawn.
_LEEWAY = 120


@dataclass(frozen=True, slots=True)
class User:
    passwords: tuple[str, ...]  # as ACL rules, hashed, so that none is ever sent or logged
    rights: tuple[str, ...]


@dataclass(frozen=True)
class Engine:
    name: str
    user: User
    secret: Json


def _user(passwords: Iterable[str], rights: Iterable[str], databases: Iterable[int]) -> User:
    return User(
        tuple(sorted({f"#{sha256(password.encode()).hexdigest()}" for password in passwords})),
        tuple(sorted({*rights, *(f"+select|{database}" for database in databases)})),
    )


def engines(
    site: Site, namespaces: Mapping[Key, Namespace], installation: Installation
) -> Iterator[Engine]:
    """One for each engine Secret whose Kubernetes namespace exists."""
    broker = site.broker
    for grant in site.tenancy.granted.values():
        wanted = grant.engine_secret
        home = namespaces.get(Key("", wanted.namespace)) if wanted else None
        if wanted is None or home is None or isinstance(site.endpoint, Problem):
            continue
        name = installation.engine_user(broker.name, grant.name)
        # A Secret that moves, or a namespace that is made anew, leaves no working password behind.
        password = installation.derive("engine", name, home.meta.uid, wanted.name, wanted.revision)
        endpoint = replace(tenant_endpoint(site.endpoint, grant), username=name, password=password)
        address = address_of(broker, grant)
        metadata = child_metadata(Key(wanted.namespace, wanted.name), BROKER.kind, broker.meta, {})
        user = _user([password], layout_of(address).engine_rights(), [endpoint.db])
        yield Engine(name, user, secret(metadata, endpoint, address))


def pool_users(accesses: Iterable[Access], installation: Installation) -> dict[str, User]:
    """Each user has the union of what its pool and that pool's live pods need."""
    by_user: dict[str, set[Access]] = defaultdict(set)
    for access in accesses:
        by_user[access.user].add(access)
    return {name: _pool_user(frozenset(each), installation) for name, each in by_user.items()}


@lru_cache(maxsize=8192)
def _pool_user(accesses: frozenset[Access], installation: Installation) -> User:
    # An old pod whose container restarts reads the Secret again, so any password between may be
    # in use.
    generations = [access.generation for access in accesses]
    passwords = (
        installation.pool_password(next(iter(accesses)), generation)
        for generation in range(min(generations), max(generations) + 1)
    )
    rights = (right for access in accesses for right in access.rights)
    return _user(passwords, rights, (access.database for access in accesses))


class PodAccesses:
    """What live pods are owed. A withdrawn grant is honoured only for as long as a drain takes."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._withdrawn_at: dict[Access, float] = {}

    def of(self, pods: Iterable[Pod], sites: Mapping[str, Site], now: float) -> set[Access]:
        owed, withdrawn_at = set(), {}
        for pod in pods:
            namespace = pod.meta.key.namespace
            access = self._installation.unseal(
                pod.annotations.get(ACCESS_ANNOTATION, ""), namespace
            )
            if pod.finished or access is None or access.broker not in sites:
                continue
            if not _still_granted(access, namespace, sites[access.broker]):
                since = withdrawn_at[access] = self._withdrawn_at.get(access, now)
                if pod.meta.created > since or now > since + access.drain_timeout + _LEEWAY:
                    continue
            owed.add(access)
        self._withdrawn_at = withdrawn_at
        return owed


def _still_granted(access: Access, namespace: str, site: Site) -> bool:
    grant = site.tenancy.grant_for(access.broker, access.address.namespace, namespace)
    if isinstance(grant, Problem):
        return False
    return address_of(site.broker, grant, access.address.partition) == access.address
