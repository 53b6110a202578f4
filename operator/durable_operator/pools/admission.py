"""Whether a pool may run, and if so with what access, Secret and Deployment."""

from dataclasses import dataclass, replace

from durable_operator.api.base import POOL_LABEL
from durable_operator.api.crds import POOL
from durable_operator.brokers.grants import Denied, Undecided
from durable_operator.brokers.resolved import BrokerBinding
from durable_operator.model.identity import Access, Installation
from durable_operator.model.objects import TEMPLATE_ANNOTATION, Json, Pool
from durable_operator.model.parsing import InvalidField
from durable_operator.model.problems import Problem
from durable_operator.model.secrets import child_metadata, pool_secret_key, secret
from durable_operator.pools import release
from durable_operator.pools.deployment import deployment
from durable_operator.pools.quantities import check_quantities
from durable_operator.reasons import Reason
from durable_pools.queues.servers import QueueServer
from durable_pools.wire.durations import parse_duration
from durable_pools.wire.names import DEFAULT


@dataclass(frozen=True, kw_only=True)
class Admitted:
    """The pool has a login, and is scaled."""

    access: Access
    secret: Json
    deployment: Json | Problem  # with a Problem, an existing Deployment keeps its old template
    advice: str | None = None  # about a likely mistake that does not stop its pods
    release: str = ""  # signed: see release.py
    is_guarded: bool = False

    @property
    def template(self) -> str | None:
        """The digest that the pods of this Deployment carry."""
        if isinstance(self.deployment, Problem):
            return None
        return str(
            self.deployment["spec"]["template"]["metadata"]["annotations"][TEMPLATE_ANNOTATION]
        )


@dataclass(frozen=True, kw_only=True)
class Forbidden:
    """The pool may not have pods or a login."""

    problem: Problem


@dataclass(frozen=True, kw_only=True)
class Held:
    """The pool's spec or its broker cannot be read, so what is running is left as it is."""

    problem: Problem


Admission = Admitted | Forbidden | Held


def admit(
    pool: Pool, binding: BrokerBinding | Denied | Undecided, installation: Installation
) -> Admission:
    """What the pool's spec asks for, with no regard to other pools."""
    if isinstance(binding, Denied):
        return Forbidden(problem=binding.problem)
    if isinstance(binding, Undecided):
        return Held(problem=binding.problem)
    spec = pool.spec
    access = Access(
        broker=spec.broker,
        user=installation.pool_user(spec.broker, pool.meta.key, pool.meta.uid),
        pool_uid=pool.meta.uid,
        address=replace(binding.address, partition=spec.partition or DEFAULT),
        database=binding.database,
        steps=tuple(sorted(spec.steps or ())),
        workflows=tuple(sorted(spec.workflows or ())),
        drain_timeout=parse_duration(spec.worker.drain_timeout),
        generation=pool.credentials.generation,
        starts_runs=spec.allow_start_runs,
    )
    endpoint = _with_login(binding.endpoint, access, installation)
    login = _secret(pool, access, endpoint)
    try:
        advice = check_quantities(spec)
        manifest = deployment(pool, access, endpoint, installation)
        return Admitted(
            access=access,
            secret=login,
            deployment=manifest,
            advice=advice,
            release=release.sign(pool, installation),
            is_guarded=spec.rollout.strategy == "Guarded",
        )
    except InvalidField as error:
        return Admitted(
            access=access,
            secret=login,
            deployment=Problem(reason=Reason.INVALID_POD_TEMPLATE, message=str(error)),
        )


def keep_serving(
    pool: Pool,
    serving: Access,
    binding: BrokerBinding,
    problem: Problem,
    installation: Installation,
) -> Admitted:
    """For a pool whose new spec cannot be applied: it goes on with what its Deployment serves."""
    access = replace(serving, database=binding.database, generation=pool.credentials.generation)
    endpoint = _with_login(binding.endpoint, access, installation)
    return Admitted(access=access, secret=_secret(pool, access, endpoint), deployment=problem)


def is_withdrawn(access: Access, binding: BrokerBinding | Denied | Undecided) -> bool:
    """Whether the broker has stopped granting the keys that this access is for."""
    if isinstance(binding, BrokerBinding):
        return replace(access.address, partition=DEFAULT) != binding.address
    return isinstance(binding, Denied)


def _with_login(endpoint: QueueServer, access: Access, installation: Installation) -> QueueServer:
    if endpoint.password is not None:  # the users are made elsewhere
        return endpoint
    password = installation.pool_password(access, access.generation)
    return replace(endpoint, username=access.user, password=password)


def _secret(pool: Pool, access: Access, endpoint: QueueServer) -> Json:
    key = pool.meta.key
    metadata = child_metadata(pool_secret_key(key), POOL.kind, pool.meta, {POOL_LABEL: key.name})
    return secret(metadata, endpoint, access.address)
