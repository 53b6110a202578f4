"""Everything that can be set on a worker.

Each field of `Settings` is its setting's only declaration. The flag, the variable, the field of a
pool and the entry in the reference are all made from it.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from durable_pools.concurrency import ConcurrencyOption, resolve
from durable_pools.declarations import Choice, Duration, Names, Number, PoolField, Setting, setting
from durable_pools.errors import StartupError
from durable_pools.queues.layouts import LAYOUTS
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.postgres.database import DEFAULT_JOBS_TABLE, Database
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.servers import Servers
from durable_pools.wire.names import DEFAULT, DEFAULT_PREFIX, POSTGRES, REDIS, Address, check_name
from durable_pools.wire.payloads import Limits

LOCAL_REDIS = "redis://localhost:6379"
_WHERE = "Where the work is"
_where = partial(setting, group=_WHERE)
_load = partial(setting, group="What to run, and how much at once")
_limit = partial(setting, group="Time and limits")
_output = partial(setting, group="Output")


def own_instance() -> str:
    return f"py-{os.uname().nodename}-{os.getpid()}"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None leaves a choice to the app, or else to the transport. Durations are in seconds."""

    redis_url: str | None = _where(
        None,
        f"redis://, rediss:// or unix://, with any login. Unset, it is {LOCAL_REDIS}, or none "
        "for queues in a database.",
        repr=False,
    )
    redis_ca_file: str | None = _where(None, "A file of CA certificates, as PEM.")
    redis_cert_file: str | None = _where(None, "A client certificate for Redis, as a PEM file.")
    redis_key_file: str | None = _where(None, "Its key, unless the certificate's file holds it.")
    redis_credentials: str | None = _where(
        None, "A function that gives a fresh Redis password for each connection, as module:name."
    )
    database_url: str | None = _where(
        None, "On adonis-queue, the app's PostgreSQL, as postgresql:// with any login.", repr=False
    )
    database_ca_file: str | None = _where(None, "A file of CA certificates for it, as PEM.")
    jobs_table: str = _where(DEFAULT_JOBS_TABLE, "Its table of jobs, as TABLE or SCHEMA.TABLE.")
    queue_adapter: str = _where(
        "auto",
        "On adonis-queue, where the queues are. auto is the database, if there is one.",
        Choice(("auto", "redis", "database")),
    )
    transport: str = _where("bullmq", "The engine's transport.", Choice(tuple(LAYOUTS)))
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
        None, "Set by the operator in a guarded rollout's candidate, which takes only its share."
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

    startup_timeout: float = _limit(
        300,
        "How long the app's import and lifespan may take.",
        Duration("1s", "24h"),
        pool_field=PoolField.DEFAULTED,
    )
    drain_timeout: float = _limit(
        3600,
        "How long a pod that is being removed may go on with its steps before it hands them back.",
        Duration("0s", "720h"),
        pool_field=PoolField.DEFAULTED,
    )
    lease_duration: float = _limit(
        30,
        "How long a pod that has gone silent keeps its jobs.",
        Duration("1s", "24h"),
        pool_field=PoolField.DEFAULTED,
    )
    max_stalls: int | None = _limit(
        None,
        "How often a job is rerun after its process dies. Unset: 1 on bullmq, 3 on adonis-queue.",
        Number(0, 1000),
        pool_field=PoolField.OPTIONAL,
    )
    max_retry_after: float = _limit(
        3600,
        "How long RetryAfter may put one step off in all, before it is an ordinary failure.",
        Duration("0s", "720h"),
        pool_field=PoolField.OPTIONAL,
    )
    poll_interval_ms: int = _limit(
        200,
        "On adonis-queue, the time between polls.",
        Number(1, 60_000),
        pool_field=PoolField.OPTIONAL,
    )
    idle_backoff_max: int = _limit(
        4,
        "On adonis-queue, how many times that it grows to while there is no work.",
        Number(1, 1000),
        pool_field=PoolField.OPTIONAL,
    )
    peer_stall_threshold: float | None = _limit(
        None,
        "On adonis-queue, the stalledThresholdMs of Node workers on the same queues. Unset, their "
        "jobs are left alone for 2m on adapter 0.9 and for 30m on 0.6.",
        Duration("1s", "720h"),
        pool_field=PoolField.OPTIONAL,
    )
    max_payload_bytes: int = _limit(
        Limits().max_bytes,
        "The size of the largest task or result.",
        Number(1024, 512 * 2**20),  # the largest value that Redis takes
    )
    max_payload_depth: int = _limit(
        Limits().max_depth,
        "The deepest nesting in a task or a result.",
        Number(8, 512),  # Python's parser gives out near 1000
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
        check_name("the instance id", self.instance_id, ":")
        if self.concurrency is not None:
            resolve(self.concurrency)

    def _check_database(self) -> None:
        if self.database is None:
            has_own_table = self.jobs_table != DEFAULT_JOBS_TABLE
            if self.queue_adapter == "database" or self.database_ca_file or has_own_table:
                raise ValueError("queue-adapter, database-ca-file and jobs-table need database-url")
        elif self.transport != "adonis-queue":
            raise ValueError("database-url is only for the transport adonis-queue")
        elif self.database_ca_file and not Path(self.database_ca_file).is_file():
            raise ValueError(f"database-ca-file: there is no file {self.database_ca_file}")
        elif find_spec("psycopg") is None:
            raise ValueError("database-url needs a driver: pip install 'durable-pools[postgres]'")

    @property
    def servers(self) -> Servers:
        database = self.database
        if database is None or self.queue_adapter == "redis":
            return Servers(self.endpoint, self.endpoint, database)
        return Servers(database, self.endpoint if self.redis_url else None, database)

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
    def limits(self) -> Limits:
        return Limits(self.max_payload_bytes, self.max_payload_depth)

    @property
    def lease_options(self) -> LeaseOptions:
        return LeaseOptions(
            self.instance_id,
            self.lease_duration,
            self.max_stalls,
            self.max_payload_bytes,
            self.poll_interval_ms / 1000,
            self.idle_backoff_max,
            self.peer_stall_threshold or 0,
        )

    def address(self, from_app: dict[str, str]) -> Address:
        return Address(
            transport=self.transport,
            prefix=self.prefix or from_app.get("prefix", DEFAULT_PREFIX),
            namespace=self.namespace or from_app.get("namespace", DEFAULT),
            partition=self.partition or from_app.get("partition", DEFAULT),
            key_prefix=self.key_prefix,
            control_prefix=self.control_prefix,
            store=POSTGRES if isinstance(self.servers.queues, Database) else REDIS,
        )


SETTINGS = {
    each.name: Setting(each.name, each.default, **each.metadata) for each in fields(Settings)
}
# The settings that say where the work is. A step's own Client finds them in these variables.
LOCATION = {name: each.variable for name, each in SETTINGS.items() if each.group == _WHERE}
