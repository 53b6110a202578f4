"""The Secrets that hold a pool's or an engine's way in to its broker."""

from base64 import b64encode

from durable_operator.api.base import API_VERSION, MANAGED_LABEL
from durable_operator.model.objects import Json, Key, Meta
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.servers import QueueServer
from durable_pools.wire.names import Address


def pool_secret_key(pool: Key) -> Key:
    """It is the same on any broker, since a pool may be moved from one to another."""
    return Key(pool.namespace, f"{pool.name}-redis")


def child_metadata(key: Key, kind: str, owner: Meta, labels: dict[str, str]) -> Json:
    reference = {"apiVersion": API_VERSION, "kind": kind, "name": owner.key.name, "uid": owner.uid}
    return {
        "namespace": key.namespace,
        "name": key.name,
        "labels": MANAGED_LABEL | labels,
        "ownerReferences": [reference | {"controller": True}],
    }


def secret(metadata: Json, endpoint: QueueServer, address: Address) -> Json:
    values = (
        _of_redis(endpoint, address) if isinstance(endpoint, Endpoint) else {"url": endpoint.url}
    )
    if endpoint.ca_text:
        values["ca.crt"] = endpoint.ca_text
    data = {name: b64encode(value.encode()).decode() for name, value in values.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}


def _of_redis(endpoint: Endpoint, address: Address) -> dict[str, str]:
    values = {
        "url": endpoint.url,
        "host": endpoint.hosts[0].name,
        "port": str(endpoint.hosts[0].port),
        "username": endpoint.username or "default",
        "password": endpoint.password or "",
        "db": str(endpoint.db),
        "prefix": address.effective_prefix,
    }
    if address.control_prefix:
        values |= {"keyPrefix": address.key_prefix, "controlPrefix": address.control_prefix}
    if endpoint.master_name:
        values["sentinels"] = ",".join(map(str, endpoint.hosts))
        values["masterName"] = endpoint.master_name
    if endpoint.cert_text and endpoint.key_text:
        values |= {"tls.crt": endpoint.cert_text, "tls.key": endpoint.key_text}
    return values
