"""DurableBroker."""

import re
from typing import Annotated, Literal

from pydantic import Field

from durable_operator.api.base import (
    Conditions,
    EngineNamespace,
    KeyPart,
    KubernetesNamespaceName,
    ListedKeyPart,
    Model,
    ObjectName,
    ReasonField,
    matches,
    rule,
    schema,
    text,
)
from durable_pools.queues.postgres.database import DEFAULT_JOBS_TABLE

_HOST = r"([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])"
Url = Annotated[
    str,
    text(
        300,
        matches(
            f"^rediss?://{_HOST}(:[0-9]{{1,5}})?(/[0-9]{{0,5}})?$",
            "must be redis://host[:port][/db] or rediss://; a login goes in credentialsSecretRef",
        ),
    ),
]
_ADDRESS = f"{_HOST}(:[0-9]{{1,5}})?"
DatabaseUrl = Annotated[
    str,
    text(
        500,
        matches(
            f"^postgres(ql)?://{_ADDRESS}(,{_ADDRESS})*/[A-Za-z0-9_.$%-]+"
            "([?]sslmode=(disable|prefer|require|verify-ca|verify-full|no-verify))?$",
            "must be postgresql://host[:port]/database, with no option but sslmode; a login goes "
            "in credentialsSecretRef",
        ),
        rule(
            "!self.matches(r'^(?i)[a-z0-9+-]*(mysql|mariadb|sqlite|libsql)')",
            "MySQL and SQLite are not supported: the database must be PostgreSQL",
        ),
    ),
]
TableName = Annotated[
    str, text(127, matches(r"^[^.\p{C}]+([.][^.\p{C}]+)?$", "must be table or schema.table"))
]
HostPort = Annotated[str, text(300, matches(f"^{_HOST}(:[0-9]{{1,5}})?$", "must be host:port"))]
KeyPrefix = Annotated[
    str,
    text(
        100,
        matches(
            r"^[^\p{Z}\p{C}*?\[\]\\@,]*$", "may not contain white space or any of * ? [ ] \\ @ ,"
        ),
    ),
]
Database = Annotated[int, Field(ge=0, le=99_999)]
_UNITS = {"k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
_SIZE = "^([0-9]{1,7}([.][0-9]{1,3})?)(k|M|G|Ki|Mi|Gi)$"
Size = Annotated[
    str,
    Field(pattern=_SIZE),
    text(16, matches(_SIZE, "must be a size in Ki, Mi, Gi, k, M or G, such as 256Mi or 1.5Gi")),
]


class SecretRef(Model):
    name: ObjectName
    """A Secret in the operator's namespace."""


class Sentinel(Model):
    addresses: Annotated[list[HostPort], Field(min_length=1, max_length=16)]
    """The Sentinels, as host:port."""
    master_name: Annotated[str, Field(min_length=1, max_length=200)]
    """The name under which they monitor the primary."""
    tls: bool = False
    """Use TLS to the Sentinels and to the servers. caSecretRef and clientCertificateSecretRef
    also turn it on."""


class Redis(Model):
    rules = (
        rule("has(self.url) != has(self.sentinel)", "set either url or sentinel", "url"),
        *(
            rule(
                f"!has(self.{field}) || !has(self.url) || self.url.startsWith('rediss://')",
                "needs a url that starts with rediss://",
                field,
            )
            for field in ("caSecretRef", "clientCertificateSecretRef")
        ),
    )
    url: Url | None = None
    """The server, as redis://host:port/db, or rediss:// for TLS. Pods use the same address."""
    sentinel: Sentinel | None = None
    """Find the server through Sentinels."""
    credentials_secret_ref: SecretRef | None = None
    """The operator's own login, in the keys username and password. It never reaches a pod."""
    ca_secret_ref: SecretRef | None = None
    """One CA certificate or several, in the key ca.crt. Pods are given them too."""
    client_certificate_secret_ref: SecretRef | None = None
    """For a server that demands a client certificate, in the keys tls.crt and tls.key. Pods and
    engines are given both, so the certificate must not log in as a user by itself."""


class ControlPlaneRedis(Redis):
    url: Url | None = None
    """The server, as redis://host:port, or rediss:// for TLS."""
    ca_secret_ref: SecretRef | None = None
    """One CA certificate or several, in the key ca.crt."""
    client_certificate_secret_ref: SecretRef | None = None
    """For a server that demands a client certificate, in the keys tls.crt and tls.key."""


class Postgres(Model):
    url: DatabaseUrl
    """The app's database, as postgresql://host:port/database. Pods use the same address. With
    ?sslmode=require the server's certificate is checked, and with no-verify it is not."""
    credentials_secret_ref: SecretRef
    """The operator's own login, in the keys username and password. It never reaches a pod."""
    ca_secret_ref: SecretRef | None = None
    """One CA certificate or several, in the key ca.crt. The server's certificate is then checked,
    by pods too."""
    jobs_table: TableName = DEFAULT_JOBS_TABLE
    """The table that the app's queue migration made, as table or schema.table."""
    control_plane: ControlPlaneRedis | None = None
    """The Redis on which the engine publishes cancellations, if it has one. The operator listens
    there, so that a run that is cancelled while its pool has no pod starts no step."""


class Requirement(Model):
    key: str
    """The label's key."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How it is tested."""
    values: list[str] | None = None
    """For In and NotIn."""


class Selector(Model):
    match_labels: dict[str, str] | None = None
    """Labels that must all be present."""
    match_expressions: list[Requirement] | None = None
    """Tests that must all pass."""


class SelfService(Model):
    namespace_selector: Selector
    """The Kubernetes namespaces that get an engine namespace. An empty selector selects all."""


class EngineSecret(Model):
    namespace: KubernetesNamespaceName
    """The Kubernetes namespace in which the engine runs."""
    name: ObjectName
    """The Secret to make."""
    revision: Annotated[int, Field(ge=0)] = 0
    """Raise this to change the login, and then restart the engine. The old login works until the
    new one is in use, and the old one has no connection left."""
    revoke_old: bool | None = None
    """True ends the logins of earlier revisions at once, and closes their connections."""


class Grant(Model):
    name: EngineNamespace
    """The engine's namespace."""
    allow_from: Annotated[list[KubernetesNamespaceName], Field(max_length=1000)] | None = None
    """The Kubernetes namespaces whose pools may use it."""
    engine_secret: EngineSecret | None = None
    """Have the operator make a Redis user for the engine, and a Secret with its login."""
    database: Database | None = None
    """Its Redis database. Unset, a new namespace with an engineSecret gets a spare one, which hides
    its key names from other engines' scans, and any other is in the url's. No job is moved."""
    max_memory: Size | None = None
    """A fixed quota of Redis's memory, such as 256Mi, above which its engine can add no task.
    Unset, it may use what the other namespaces leave free, until Redis nears its maxmemory."""
    worker_credentials_secret_ref: SecretRef | None = None
    """With isolation: External, the login that its pools are given."""
    key_prefix: KeyPrefix | None = None
    """With adonis-queue, the keyPrefix of the engine's Redis connection."""
    control_prefix: KeyPart | None = None
    """With adonis-queue, the prefix of the engine's control plane. Unset, it is the broker's
    prefix followed by the namespace. No two namespaces may share one: it carries every run's
    events."""
    partitions: Annotated[list[ListedKeyPart], Field(max_length=1000)] | None = None
    """Partitions that no pool serves. AdonisJS 1.0 has a channel and a queue for each partition,
    and the engine's login gets those of the pools' partitions without this."""
    shared_control_channel: bool | None = None
    """Also gives its engine and its pools the control channel of the bare prefix, where AdonisJS
    0.25 publishes by default even with a namespace. All who have it hear each other's runs."""

    @property
    def max_bytes(self) -> int | None:
        found = re.match(_SIZE, self.max_memory or "")
        return round(float(found[1]) * _UNITS[found[3]]) if found else None


class BrokerSpec(Model):
    rules = (
        rule("has(self.redis) != has(self.postgres)", "set either redis or postgres", "redis"),
        rule(
            "!has(self.postgres) || self.transport == 'adonis-queue'",
            "must be adonis-queue with postgres; the engines' db transports are not supported",
            "transport",
        ),
        rule(
            "!has(self.postgres) || self.isolation == 'External'",
            "must be External with postgres, because the operator makes no roles there",
            "isolation",
        ),
        rule(
            "!has(self.postgres) || !has(self.namespaces) || "
            "self.namespaces.all(n, !has(n.keyPrefix) && !has(n.database))",
            "keyPrefix and database are for redis, not postgres",
            "namespaces",
        ),
        rule(
            "self.isolation == 'ACL' || !has(self.selfService)",
            "needs isolation: ACL, because the operator must make the users",
            "selfService",
        ),
        rule(
            "self.isolation == 'ACL' || !has(self.namespaces) || "
            "self.namespaces.all(n, has(n.workerCredentialsSecretRef) && !has(n.engineSecret))",
            "with isolation: External, each needs a workerCredentialsSecretRef and no engineSecret",
            "namespaces",
        ),
        rule(
            "self.isolation == 'External' || !has(self.namespaces) || "
            "self.namespaces.all(n, !has(n.workerCredentialsSecretRef))",
            "workerCredentialsSecretRef needs isolation: External",
            "namespaces",
        ),
        rule(
            "self.transport == 'adonis-queue' || !has(self.namespaces) || "
            "self.namespaces.all(n, !has(n.keyPrefix) && !has(n.controlPrefix))",
            "keyPrefix and controlPrefix need transport: adonis-queue",
            "namespaces",
        ),
        rule(
            "!has(self.namespaces) || "
            "self.namespaces.all(n, !has(n.maxMemory) || has(n.engineSecret))",
            "maxMemory needs an engineSecret: the operator can hold only a login that it makes",
            "namespaces",
        ),
    )
    transport: Literal["bullmq", "adonis-queue"] = "bullmq"
    """The engine's transport."""
    prefix: KeyPart = "durable"
    """The engine's prefix."""
    redis: Redis | None = None
    """The server. Redis 7.0 or later, or Valkey. A Redis Cluster needs a hash tag in prefix."""
    postgres: Postgres | None = None
    """In the place of redis, for an AdonisJS app whose queues are in PostgreSQL 14 or later."""
    isolation: Literal["ACL", "External"] = "ACL"
    """ACL has the operator make a user for each pool. With External, users are made elsewhere."""
    self_service: SelfService | None = None
    """Grants each selected Kubernetes namespace the engine namespace of the same name, with an
    engine Secret named durable-engine. It skips default, and any name listed under namespaces."""
    namespaces: (
        Annotated[
            list[Grant], Field(max_length=1000), schema(list_type="map", list_map_keys=["name"])
        ]
        | None
    ) = None
    """The engine namespaces, and who may use each."""


class Notice(Model):
    reason: ReasonField
    """What is wrong, as one word from the list of reasons."""
    message: str
    """The risk and the fix."""


class EngineLogin(Model):
    namespace: str
    """The engine's namespace."""
    user: str
    """The Redis user."""
    revision: int
    """The engineSecret.revision that it was made for."""


class NamespaceStatus(Model):
    name: str
    """The engine's namespace."""
    database: int
    """The Redis database that has its keys."""
    assigned: bool | None = None
    """Present if the operator chose that database."""
    owner_uid: str | None = None
    """With selfService, the uid of the Kubernetes namespace that it belongs to."""
    used_bytes: int | None = None
    """An estimate of the memory that its keys use."""
    max_bytes: int | None = None
    """Its maxMemory, if it has one."""
    over_quota: bool | None = None
    """Present while it is over its quota. Its engine is then held, if its login is from here."""


class UnservedQueue(Model):
    namespace: str
    """The engine's namespace."""
    name: str
    """The step or the workflow, with any partition."""
    database: int
    """The Redis database that the queue is in."""
    waiting: int
    """The jobs that wait there."""
    nearest: str | None = None
    """The most similar name that a pool of that namespace serves."""


class BrokerStatus(Model):
    observed_generation: int = -1
    """The generation of the spec that this describes."""
    conditions: Conditions | None = None
    """Ready, Safe and, while any namespace is over its quota, OverQuota."""
    reachable: bool | None = None
    """Whether the operator can talk to the server."""
    version: str | None = None
    """The server's name and version."""
    sentinels_need_login: bool | None = None
    """Present if the Sentinels demand a login. The users that the operator makes work there too."""
    granted_namespaces: list[str] | None = None
    """The engine namespaces that may be used."""
    namespaces: list[NamespaceStatus] | None = None
    """On Redis: where each of those is, and how much memory it uses."""
    used_bytes: int | None = None
    """The memory that Redis uses in all."""
    max_bytes: int | None = None
    """Redis's maxmemory, if it has one."""
    unserved_queues: list[UnservedQueue] | None = None
    """On Redis: up to 20 queues whose jobs no pool serves, and nothing else is taking."""
    engine_logins: list[EngineLogin] | None = None
    """The logins that engines may use. The last of each namespace is the one in its Secret."""
    operator_namespace: str | None = None
    """Where the operator runs. `kubectl durable` looks for it there, and nowhere else."""
    warnings: list[Notice] | None = None
    """Settings that could lose work or give others access, and any refused namespaces."""
