"""How the engine names a deployment's queues, and which names are safe to put in a key."""

from dataclasses import dataclass

DEFAULT = "default"
DEFAULT_PREFIX = "durable"

# The engine puts names into SCAN patterns and we put them into ACL patterns, both unescaped.
# "@" starts a partition, and "," separates names in DURABLE_STEPS.
_RESERVED = frozenset("*?[]\\@, ")


def check_name(what: str, name: str, also_reserved: str = "") -> None:
    """Raise ValueError unless `name` can stand in a Redis key pattern as plain text."""
    if not name:
        raise ValueError(f"{what} is empty")
    for character in name:
        if character in _RESERVED or character in also_reserved or not character.isprintable():
            raise ValueError(f"{what} {name!r} may not contain {character!r}")


@dataclass(frozen=True, slots=True)
class Address:
    """Where one engine's work is found on a Redis server."""

    transport: str = "bullmq"
    prefix: str = DEFAULT_PREFIX
    namespace: str = DEFAULT
    partition: str = DEFAULT

    def __post_init__(self) -> None:
        check_name("the prefix", self.prefix, ":")
        check_name("the namespace", self.namespace, ":")
        check_name("the partition", self.partition, ":")

    @property
    def effective_prefix(self) -> str:
        return self.prefix if self.namespace == DEFAULT else f"{self.prefix}-{self.namespace}"


def token(name: str, partition: str) -> str:
    """The part of a queue's name that stands for one step or workflow."""
    base = name.replace(":", "-")
    return base if partition == DEFAULT else f"{base}@{partition}"


def pod_instance(pod_name: str) -> str:
    """The instance id of the worker in a pod, which lets the operator find its keys unscanned."""
    return f"py-{pod_name}"
