"""The Secrets that give a pool or an engine its store's address and its login."""

from base64 import b64encode

from durable_operator.api.base import API_VERSION, MANAGED_LABEL
from durable_operator.model.objects import Json, Key, Meta
from durable_pools.queues.servers import QueueServer
from durable_pools.wire.names import Address


def pool_secret_key(pool: Key) -> Key:
    """The name ends in -redis on any store, since a pool may be moved from one to another."""
    return Key(pool.namespace, f"{pool.name}-redis")


def logs_secret_key(pool: Key) -> Key:
    """The Secret with the last log lines of the release that was last rolled back."""
    return Key(pool.namespace, f"{pool.name}-rollback-logs")


def child_metadata(key: Key, kind: str, owner: Meta, labels: dict[str, str]) -> Json:
    reference = {"apiVersion": API_VERSION, "kind": kind, "name": owner.key.name, "uid": owner.uid}
    return {
        "namespace": key.namespace,
        "name": key.name,
        "labels": MANAGED_LABEL | labels,
        "ownerReferences": [reference | {"controller": True}],
    }


def secret(metadata: Json, endpoint: QueueServer, address: Address) -> Json:
    values = endpoint.connection_fields(address)
    data = {name: b64encode(value.encode()).decode() for name, value in values.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
