"""Everything that can be set on a worker."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from durable_pools.concurrency import ConcurrencyOption, resolve
from durable_pools.errors import StartupError
from durable_pools.queues.endpoint import Endpoint
from durable_pools.queues.layouts import LAYOUTS
from durable_pools.queues.terms import Terms
from durable_pools.wire.names import DEFAULT, DEFAULT_PREFIX, Address, check_name
from durable_pools.wire.payloads import Limits

# The lowest and highest value of each number.
_RANGES = {
    "max_in_flight_per_pod": (1, 100_000),
    "processes": (1, 64),
    "startup_timeout": (1, 86_400),
    "drain_timeout": (0, 30 * 86_400),
    "lease_duration": (1, 86_400),
    "max_stalls": (0, 1000),
    "poll_interval_ms": (1, 60_000),
    "idle_backoff_max": (1, 1000),
    "peer_stall_threshold": (1, 30 * 86_400),
    "max_payload_bytes": (1024, 512 * 2**20),  # the largest value that Redis takes
    "max_payload_depth": (8, 512),  # Python's parser gives out near 1000
    "http_port": (1, 65_535),
}


# The settings that say where the work is. A step's own Client finds them in these variables.
LOCATION = {
    name: f"DURABLE_{name.upper()}"
    for name in (
        *("redis_url", "redis_ca_file", "transport", "prefix", "namespace", "partition"),
        *("key_prefix", "control_prefix"),
    )
}


def own_instance() -> str:
    return f"py-{os.uname().nodename}-{os.getpid()}"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None leaves a choice to the app, or else to the transport. Durations are in seconds."""

    redis_url: str = field(default="redis://localhost:6379", repr=False)
    redis_ca_file: str | None = None
    transport: str = "bullmq"
    prefix: str | None = None
    namespace: str | None = None
    partition: str | None = None
    key_prefix: str = ""
    control_prefix: str = ""
    steps: Sequence[str] = ()  # with no steps and no workflows, all that the app has
    workflows: Sequence[str] = ()
    concurrency: ConcurrencyOption | None = None
    max_in_flight_per_pod: int | None = None
    processes: int = 1
    startup_timeout: float = 300
    drain_timeout: float = 3600
    lease_duration: float = 30
    max_stalls: int | None = None
    poll_interval_ms: int = 200
    idle_backoff_max: int = 4
    peer_stall_threshold: float | None = None
    max_payload_bytes: int = Limits().max_bytes
    max_payload_depth: int = Limits().max_depth
    instance_id: str = field(default_factory=own_instance)
    http_port: int | None = None

    def __post_init__(self) -> None:
        try:
            self._check()
        except ValueError as error:
            raise StartupError(str(error)) from None

    def _check(self) -> None:
        if self.endpoint.ca_file and not Path(self.endpoint.ca_file).is_file():
            raise ValueError(f"redis-ca-file: there is no file {self.redis_ca_file}")
        if self.transport not in LAYOUTS:
            raise ValueError(f"the transport is {' or '.join(LAYOUTS)}, not {self.transport!r}")
        self.address({})
        check_name("the instance id", self.instance_id, ":")
        if isinstance(self.steps, str) or isinstance(self.workflows, str):
            raise ValueError("steps and workflows are lists of names, not strings")
        if self.concurrency is not None:
            resolve(self.concurrency)
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise ValueError(f"{name.replace('_', '-')} is {value:g}: use {low} to {high}")

    @property
    def endpoint(self) -> Endpoint:
        return replace(Endpoint.parse(self.redis_url), ca_file=self.redis_ca_file)

    @property
    def limits(self) -> Limits:
        return Limits(self.max_payload_bytes, self.max_payload_depth)

    @property
    def terms(self) -> Terms:
        return Terms(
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
        )
