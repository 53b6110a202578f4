"""How long a worker's keys last, and the rows that the AdonisJS engine keeps of them."""

import json
from collections.abc import Mapping, Sequence

from durable_pools.queues.layout import Layout
from durable_pools.wire.descriptor import split_by_token
from durable_pools.wire.payloads import dumps

KEY_LIFE_SECONDS = 35
STARTING_LIFE_SECONDS = 6
_WHOLE_DESCRIPTORS_BYTES = 128 * 1024  # in one round


def row_key(layout: Layout, key: str) -> str:
    return key.removeprefix(layout.address.key_prefix)


def worker_key_rows(
    layout: Layout, instance: str, heartbeats: Mapping[str, bytes], descriptor: bytes | None
) -> dict[str, bytes]:
    """The value of each row, by its key."""
    values = {layout.heartbeat_key(token, instance): each for token, each in heartbeats.items()}
    if descriptor is not None:
        for token, own in _descriptors(layout, list(heartbeats), descriptor).items():
            values[layout.descriptor_key(token, instance)] = own
    return {row_key(layout, key): value for key, value in values.items()}


def _descriptors(layout: Layout, tokens: Sequence[str], descriptor: bytes) -> dict[str, bytes]:
    """Each round writes the rows again. So that the traffic does not grow with the square of the
    names, a worker with many lists under each token only its own. The engine routes by the rest of
    a descriptor, which is the same in all.
    """
    if len(descriptor) * len(tokens) <= _WHOLE_DESCRIPTORS_BYTES:
        return dict.fromkeys(tokens, descriptor)
    parts = split_by_token(json.loads(descriptor), layout.tokens)
    return {token: dumps(parts[token]) if token in parts else descriptor for token in tokens}
