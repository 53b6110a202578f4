"""The registry of workers, which the engines' later releases read on BullMQ.

It is one hash for each namespace, with one entry for each worker. Those releases scan for a
worker's separate keys only once a minute.
"""

from collections.abc import Mapping

from durable_pools.wire.messages import now_ms
from durable_pools.wire.payloads import dumps

REGISTRY_TTL_MS = 600_000  # of the whole hash, after its last write


def field(instance: str, nonce: str) -> str:
    """`nonce` tells apart two entries of one instance, such as a container's and its restart's."""
    return f"{instance}#{nonce}"


def entry(
    instance: str, heartbeats: Mapping[str, bytes], descriptor: bytes | None, ttl_seconds: int
) -> bytes:
    """`heartbeats` is by group. The engine calls a group a token."""
    expiry = {"expiresAt": now_ms() + ttl_seconds * 1000}
    groups: dict[bytes, list[str]] = {}
    for group, heartbeat in heartbeats.items():
        groups.setdefault(heartbeat, []).append(group)
    lists = {"heartbeats": groups, "descriptors": {descriptor: [*heartbeats]} if descriptor else {}}
    listed = {
        kind: [{"value": text.decode(), **expiry, "tokens": each} for text, each in values.items()]
        for kind, values in lists.items()
    }
    return dumps({"v": 1, "instance": instance, **expiry, **listed})
