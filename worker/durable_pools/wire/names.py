"""How the engine names a deployment's queues, and which names are safe to put in a key."""

from dataclasses import dataclass

DEFAULT = "default"
DEFAULT_PREFIX = "durable"

BULLMQ = "bullmq"
ADONIS_QUEUE = "adonis-queue"
TRANSPORTS = (BULLMQ, ADONIS_QUEUE)

# The stores.
REDIS = "redis"
POSTGRES = "postgres"

PLACEHOLDER = "durable-operator"  # the instance id in the heartbeat of a pool with no pods

# The engine puts names into SCAN patterns and we put them into ACL patterns, both unescaped.
# "@" starts a partition, and "," separates names in DURABLE_STEPS.
_RESERVED = frozenset("*?[]\\@, ")


def check_name(what: str, name: str, also_reserved: str = "") -> None:
    """Raise ValueError unless `name` can be used in a Redis key pattern as plain text."""
    if not name:
        raise ValueError(f"{what} is empty")
    for character in name:
        if character in _RESERVED or character in also_reserved or not character.isprintable():
            raise ValueError(f"{what} {name!r} may not contain {character!r}")


@dataclass(frozen=True, slots=True)
class Address:
    """Where one engine's work is found on a server."""

    transport: str = BULLMQ
    prefix: str = DEFAULT_PREFIX
    namespace: str = DEFAULT
    partition: str = DEFAULT
    key_prefix: str = ""  # only on adonis-queue
    control_prefix: str = ""  # only on adonis-queue
    store: str = REDIS

    def __post_init__(self) -> None:
        check_name("the prefix", self.prefix, ":")
        check_name("the namespace", self.namespace, ":")
        check_name("the partition", self.partition, ":")
        for what, name in (
            ("key prefix", self.key_prefix),
            ("control prefix", self.control_prefix),
        ):
            if name and self.transport != ADONIS_QUEUE:
                raise ValueError(f"a {what} is only for the transport adonis-queue")
            if name:
                check_name(f"the {what}", name)
        if self.store == POSTGRES and self.key_prefix:
            raise ValueError("a key prefix is only for queues in Redis, not in PostgreSQL")

    @property
    def effective_prefix(self) -> str:
        """The prefix with the namespace in it, as the engine writes it in its keys."""
        return self.prefix if self.namespace == DEFAULT else f"{self.prefix}-{self.namespace}"


def group_of(name: str, partition: str) -> str:
    """The part of a queue's name that stands for one step or workflow."""
    base = name.replace(":", "-")
    return base if partition == DEFAULT else f"{base}@{partition}"


def pod_instance(pod_name: str) -> str:
    """The instance id of a pod's worker. With it, the operator finds the keys without a scan."""
    return f"py-{pod_name}"
