"""Whether each pool may run, and if so with what Secret and Deployment."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from durable_operator.api.base import POOL_LABEL
from durable_operator.api.broker import Grant
from durable_operator.api.crds import POOL
from durable_operator.plan.connection import SecretUnusable, Vault, logged_in
from durable_operator.plan.deployment import deployment
from durable_operator.plan.grants import Tenancy, address_of
from durable_operator.plan.identity import Access, Installation
from durable_operator.plan.merge import MergeError
from durable_operator.plan.objects import TEMPLATE_ANNOTATION, Broker, Json, Key, Pool
from durable_operator.plan.problems import Problem
from durable_operator.plan.secrets import child_metadata, pool_secret_key, secret
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.wire.durations import parse_duration
from durable_pools.wire.names import Address


@dataclass(frozen=True)
class Site:
    """A broker, with all that has been worked out about it."""

    broker: Broker
    endpoint: Endpoint | Problem
    tenancy: Tenancy


@dataclass(frozen=True)
class Admitted:
    access: Access
    secret: Json
    deployment: Json | Problem

    @property
    def template(self) -> str | None:
        if isinstance(self.deployment, Problem):
            return None
        return str(
            self.deployment["spec"]["template"]["metadata"]["annotations"][TEMPLATE_ANNOTATION]
        )


@dataclass(frozen=True)
class Refused:
    """The pool may not have pods or credentials."""

    problem: Problem


@dataclass(frozen=True)
class Held:
    """Nothing can be said, so what is running is left as it is."""

    problem: Problem


Admission = Admitted | Refused | Held


class Admissions:
    """Remembers what it rendered, so that a change to one pool does not cost a thousand."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._rendered: dict[Key, tuple[object, Admitted]] = {}

    def admit(
        self, pools: Iterable[Pool], sites: Mapping[str, Site], vault: Vault
    ) -> dict[Key, Admission]:
        admissions: dict[Key, Admission] = {}
        servers: dict[tuple[str, str], Key] = {}  # the pool that serves each queue
        for pool in sorted(pools, key=lambda each: each.meta.seniority):
            if pool.meta.deleted is not None:
                continue
            admission = self._admit_one(pool, sites.get(pool.spec.broker), vault)
            if isinstance(admission, Admitted):
                admission = _take_queues(pool.meta.key, admission.access, servers) or admission
            admissions[pool.meta.key] = admission
        self._rendered = {key: each for key, each in self._rendered.items() if key in admissions}
        return admissions

    def _admit_one(self, pool: Pool, site: Site | None, vault: Vault) -> Admission:
        spec, key = pool.spec, pool.meta.key
        if site is None:
            message = f"There is no DurableBroker {spec.broker}. Create it, or change spec.broker."
            return Held(Problem("BrokerNotFound", message))
        grant = site.tenancy.grant_for(spec.broker, spec.namespace, key.namespace)
        if isinstance(grant, Problem):
            return Refused(grant)
        if isinstance(site.endpoint, Problem):
            return Held(site.endpoint)
        endpoint = replace(tenant_endpoint(site.endpoint, grant), username=None, password=None)
        if grant.worker_credentials_secret_ref:
            try:
                endpoint = logged_in(endpoint, grant.worker_credentials_secret_ref, vault)
            except SecretUnusable as error:
                return Held(Problem("BrokerAuthFailed", str(error)))

        address = address_of(site.broker, grant, spec.partition)
        inputs = (
            pool.meta.uid,
            pool.meta.generation,
            pool.credentials.generation,
            address,
            endpoint,
        )
        if key not in self._rendered or self._rendered[key][0] != inputs:
            self._rendered[key] = inputs, self._render(pool, address, endpoint)
        return self._rendered[key][1]

    def _render(self, pool: Pool, address: Address, endpoint: Endpoint) -> Admitted:
        spec, key, installation = pool.spec, pool.meta.key, self._installation
        access = Access(
            broker=spec.broker,
            user=installation.pool_user(spec.broker, *key, pool.meta.uid),
            pool_uid=pool.meta.uid,
            address=address,
            database=endpoint.db,
            steps=tuple(sorted(spec.steps or ())),
            workflows=tuple(sorted(spec.workflows or ())),
            drain_timeout=parse_duration(spec.worker.drain_timeout),
            generation=pool.credentials.generation,
            starts_runs=spec.allow_start_runs,
        )
        if endpoint.password is None:
            password = installation.pool_password(access, access.generation)
            endpoint = replace(endpoint, username=access.user, password=password)
        metadata = child_metadata(
            pool_secret_key(key), POOL.kind, pool.meta, {POOL_LABEL: key.name}
        )
        rendered: Json | Problem
        try:
            rendered = deployment(pool, access, endpoint, installation)
        except MergeError as error:
            rendered = Problem("InvalidPodTemplate", f"{error}.")
        return Admitted(access, secret(metadata, endpoint, address), rendered)


def tenant_endpoint(endpoint: Endpoint, grant: Grant) -> Endpoint:
    return endpoint if grant.database is None else replace(endpoint, db=grant.database)


def _take_queues(pool: Key, access: Access, servers: dict[tuple[str, str], Key]) -> Refused | None:
    layout = access.layout
    queues = {
        (access.broker, layout.task_queue(token)): name
        for name in access.names
        for token in layout.tokens(name)
    }
    for queue, name in queues.items():
        if queue in servers:
            message = (
                f"The older pool {servers[queue]} already serves the queue of {name}. Remove that "
                "name from one of them, or give one a partition."
            )
            return Refused(Problem("QueueConflict", message))
    servers |= dict.fromkeys(queues, pool)
    return None
