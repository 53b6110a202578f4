"""Everything that can be set on a worker.

Each field of `Settings` is its setting's only declaration. The flag, the variable, the field of a
pool and the entry in the reference are all made from it.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from durable_pools.concurrency import ConcurrencyOption, resolve
from durable_pools.declarations import Choice, Duration, Names, Number, PoolField, Setting, setting
from durable_pools.errors import StartupError
from durable_pools.queues.failures import MAX_RECORDS
from durable_pools.queues.jobs import DEFAULT_MAX_STALLS
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.postgres.database import DEFAULT_JOBS_TABLE, Database
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.servers import Servers
from durable_pools.wire.descriptor import checked_capabilities
from durable_pools.wire.names import (
    ADONIS_QUEUE,
    BULLMQ,
    DEFAULT,
    DEFAULT_PREFIX,
    TRANSPORTS,
    Address,
    check_name,
)
from durable_pools.wire.payloads import PayloadBounds

LOCAL_REDIS = "redis://localhost:6379"


class Group(StrEnum):
    """The headings of --help, in their order."""

    MOST_USED = "The settings that most people need"
    WHERE = "Where the work is"
    LOAD = "What to run, and how much at once"
    BOUNDS = "Times and bounds"
    OUTPUT = "Output"
    FAILURES = "Records of failures"
    ADAPTIVE = "With --concurrency adaptive"
    REDIS_LOGIN = "Certificates and expiring passwords for Redis"
    DATABASE = "Queues in PostgreSQL"
    POLLING = "Polling, and Node workers on the same queues"


_where = partial(setting, group=Group.WHERE)
_redis_login = partial(setting, group=Group.REDIS_LOGIN)
_database = partial(setting, group=Group.DATABASE)
_load = partial(setting, group=Group.LOAD)
_bound = partial(setting, group=Group.BOUNDS)
_polling = partial(setting, group=Group.POLLING)
_output = partial(setting, group=Group.OUTPUT)
_failures = partial(setting, group=Group.FAILURES, pool_field=PoolField.OPTIONAL)


def own_instance() -> str:
    return f"py-{os.uname().nodename}-{os.getpid()}"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None means the app's own value, or else the transport's default.

    Durations are in seconds.
    """

    redis_url: str | None = _where(
        None,
        f"redis://, rediss:// or unix://, with any login. Unset, it is {LOCAL_REDIS}, or none "
        "for queues in a database.",
        repr=False,
    )
    redis_ca_file: str | None = _redis_login(None, "A file of CA certificates for Redis, as PEM.")
    redis_cert_file: str | None = _redis_login(
        None, "A client certificate for Redis, as a PEM file."
    )
    redis_key_file: str | None = _redis_login(
        None, "That certificate's key, if it is in another file."
    )
    redis_credentials: str | None = _redis_login(
        None, "A function that gives a fresh Redis password for each connection, as module:name."
    )
    database_url: str | None = _database(
        None, "On adonis-queue, the app's PostgreSQL, as postgresql:// with any login.", repr=False
    )
    database_ca_file: str | None = _database(
        None, "A file of CA certificates for the database, as PEM."
    )
    jobs_table: str = _database(
        DEFAULT_JOBS_TABLE, "The database's table of jobs, as TABLE or SCHEMA.TABLE."
    )
    queue_adapter: str = _database(
        "auto",
        "On adonis-queue, where the queues are. auto is the database, if there is one.",
        Choice(("auto", "redis", "database")),
    )
    transport: str = _where(BULLMQ, "The engine's transport.", Choice(TRANSPORTS))
    prefix: str | None = _where(None, "The engine's prefix, if it is not durable.")
    namespace: str | None = _where(None, "The engine's namespace.")
    partition: str | None = _where(None, "The partition to serve.")
    key_prefix: str = _where("", "On adonis-queue, the keyPrefix of the app's Redis connection.")
    control_prefix: str = _where(
        "", "On adonis-queue, the control plane's prefix, if it is not durable."
    )

    steps: Sequence[str] = _load(
        (), "The steps to serve. With no steps and no workflows, all that the app has.", Names()
    )
    workflows: Sequence[str] = _load((), "The Python workflows to serve.", Names())
    capabilities: Sequence[str] = _load(
        (), "What a step's `requires` may ask for, besides the app's own capabilities.", Names()
    )
    concurrency: ConcurrencyOption | None = _load(
        None, "Steps at once for each name: a number, or adaptive. Unset, it is the app's own."
    )
    max_in_flight_per_pod: int | None = _load(
        None, "A cap on the steps in one pod, across all of its names.", Number(1, 100_000)
    )
    processes: int = _load(
        1,
        "Runner processes in each pod. More than one helps only steps that hold the GIL.",
        Number(1, 64),
        pool_field=PoolField.DEFAULTED,
    )
    candidate: str | None = _load(
        None,
        "Set by the operator in a rollout's candidate, which then takes only its share of jobs.",
    )
    max_steps_per_runner: int | None = _load(
        None,
        "A runner is replaced after this many steps, for libraries that leak. Unset: never.",
        Number(1, 1_000_000_000),
        pool_field=PoolField.OPTIONAL,
    )
    event_loop: str = _load(
        "auto",
        "The loop for async steps. auto is uvloop, or asyncio for an app that has imported "
        "nest_asyncio or applied gevent's patches.",
        Choice(("auto", "uvloop", "asyncio")),
        pool_field=PoolField.OPTIONAL,
    )

    startup_timeout: float = _bound(
        300,
        "How long the app's import and lifespan may take.",
        Duration("1s", "24h"),
        pool_field=PoolField.DEFAULTED,
    )
    drain_timeout: float = _bound(
        3600,
        "How long a pod that is being removed may go on with its steps before it hands them back.",
        Duration("0s", "720h"),
        pool_field=PoolField.DEFAULTED,
    )
    lease_duration: float = _bound(
        30,
        "How long a pod that has gone silent keeps its jobs, before other pods may take them.",
        Duration("1s", "24h"),
        pool_field=PoolField.DEFAULTED,
    )
    max_stalls: int | None = _bound(
        None,
        f"How often a job is rerun after its process dies. Unset: {DEFAULT_MAX_STALLS}.",
        Number(0, 1000),
        pool_field=PoolField.OPTIONAL,
    )
    max_retry_after: float = _bound(
        3600,
        "The longest total delay that RetryAfter may give one step. After that, the step fails.",
        Duration("0s", "720h"),
        pool_field=PoolField.OPTIONAL,
    )
    poll_interval_ms: int = _polling(
        200,
        "On adonis-queue, the time between polls.",
        Number(1, 60_000),
        pool_field=PoolField.OPTIONAL,
    )
    idle_backoff_max: int = _polling(
        4,
        "On adonis-queue, the poll interval doubles while the queues are empty, up to this "
        "multiple of itself.",
        Number(1, 1000),
        pool_field=PoolField.OPTIONAL,
    )
    peer_stall_threshold: float | None = _polling(
        None,
        "On adonis-queue, the stalledThresholdMs of Node workers on the same queues. Unset, their "
        "jobs are left alone for 2m on adapter 0.9 and for 30m on 0.6.",
        Duration("1s", "720h"),
        pool_field=PoolField.OPTIONAL,
    )
    max_payload_bytes: int = _bound(
        PayloadBounds().max_bytes,
        "The size of the largest task or result.",
        Number(1024, 512 * 2**20),  # the largest value that Redis takes
    )
    max_payload_depth: int = _bound(
        PayloadBounds().max_depth,
        "The deepest nesting in a task or a result.",
        Number(8, 512),  # Python's parser gives out near 1000
    )

    max_failure_records: int = _failures(
        500,
        "How many records of failures the pool keeps. They hold steps' inputs. 0 keeps none.",
        Number(0, MAX_RECORDS),
    )
    max_failure_bytes: int = _failures(
        4 * 2**20,
        "The size of all those records together. One may take a quarter of it.",
        Number(2**20, 2**28),
    )
    max_failure_age: float = _failures(
        7 * 86_400, "How long each of those records is kept.", Duration("1s", "720h")
    )

    pod_name: str | None = _output(
        None, "Set by the operator. The worker then names its pod in each failure."
    )
    instance_id: str = _output("", "The worker's name in the broker. Unset, it is `py-HOST-PID`.")
    http_port: int | None = _output(
        None, "The port for /healthz, /readyz and /metrics.", Number(1, 65_535)
    )
    log_format: str = _output(
        "auto", "auto is text on a terminal, and JSON elsewhere.", Choice(("auto", "json", "text"))
    )
    log_level: str = _output(
        "info", "The lowest level to log.", Choice(("debug", "info", "warning", "error"))
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "instance_id", self.instance_id or own_instance())
        try:
            self._check()
        except ValueError as error:
            raise StartupError(str(error)) from None

    def _check(self) -> None:
        if self.transport == "db":
            raise ValueError(
                "the engines' db transports are not supported: for queues in PostgreSQL, give the "
                "app the queue transport on its database adapter, and use adonis-queue"
            )
        for each in SETTINGS.values():
            value = getattr(self, each.name)
            if value is not None and (problem := each.kind.problem(value)):
                raise ValueError(f"{each.flag} {problem}")
        endpoint = self.endpoint
        files = {"ca": endpoint.ca_file, "cert": endpoint.cert_file, "key": endpoint.key_file}
        for kind, path in files.items():
            if path and not Path(path).is_file():
                raise ValueError(f"redis-{kind}-file: there is no file {path}")
        if endpoint.key_file and not endpoint.cert_file:
            raise ValueError("redis-key-file needs redis-cert-file")
        if endpoint.cert_file and not endpoint.tls:
            raise ValueError("redis-cert-file needs a Redis URL that starts with rediss://")
        self._check_database()
        self.address({})
        checked_capabilities(self.capabilities)
        check_name("the instance id", self.instance_id, ":")
        if self.concurrency is not None:
            resolve(self.concurrency)

    def _check_database(self) -> None:
        if self.database is None:
            has_own_table = self.jobs_table != DEFAULT_JOBS_TABLE
            if self.queue_adapter == "database" or self.database_ca_file or has_own_table:
                raise ValueError("queue-adapter, database-ca-file and jobs-table need database-url")
        elif self.transport != ADONIS_QUEUE:
            raise ValueError("database-url is only for the transport adonis-queue")
        elif self.database_ca_file and not Path(self.database_ca_file).is_file():
            raise ValueError(f"database-ca-file: there is no file {self.database_ca_file}")
        elif find_spec("psycopg") is None:
            raise ValueError("database-url needs a driver: pip install 'durable-pools[postgres]'")

    @property
    def servers(self) -> Servers:
        """This is where a worker's store is chosen."""
        database = self.database
        if database is None or self.queue_adapter == "redis":
            return Servers(queues=self.endpoint, control_plane=self.endpoint, worker_keys=database)
        control_plane = self.endpoint if self.redis_url else None
        return Servers(queues=database, control_plane=control_plane, worker_keys=database)

    @property
    def database(self) -> Database | None:
        if not self.database_url:
            return None
        in_url = Database.parse(self.database_url)
        return replace(in_url, jobs_table=self.jobs_table, ca_file=self.database_ca_file)

    @property
    def endpoint(self) -> Endpoint:
        in_url = Endpoint.parse(LOCAL_REDIS if self.redis_url is None else self.redis_url)
        return replace(
            in_url,
            ca_file=self.redis_ca_file or in_url.ca_file,
            cert_file=self.redis_cert_file or in_url.cert_file,
            key_file=self.redis_key_file or in_url.key_file,
            credentials=self.redis_credentials,
        )

    @property
    def bounds(self) -> PayloadBounds:
        return PayloadBounds(self.max_payload_bytes, self.max_payload_depth)

    @property
    def lease_options(self) -> LeaseOptions:
        return LeaseOptions(
            instance=self.instance_id,
            lease=self.lease_duration,
            max_stalls=self.max_stalls,
            max_bytes=self.bounds.max_job_bytes,
            poll_interval=self.poll_interval_ms / 1000,
            idle_backoff_max=self.idle_backoff_max,
            peer_stall_threshold=self.peer_stall_threshold or 0,
        )

    def address(self, from_app: dict[str, str]) -> Address:
        """`from_app` has the parts that the app's code sets. A setting overrides them."""
        return Address(
            transport=self.transport,
            prefix=self.prefix or from_app.get("prefix", DEFAULT_PREFIX),
            namespace=self.namespace or from_app.get("namespace", DEFAULT),
            partition=self.partition or from_app.get("partition", DEFAULT),
            key_prefix=self.key_prefix,
            control_prefix=self.control_prefix,
            store=self.servers.queues.store,
        )


SETTINGS = {
    each.name: Setting(each.name, each.default, **each.metadata) for each in fields(Settings)
}
# The settings that say where the work is, with their variables. A Client in a step reads those.
LOCATION = {
    name: each.variable
    for name, each in SETTINGS.items()
    if each.group in (Group.WHERE, Group.REDIS_LOGIN, Group.DATABASE)
}
