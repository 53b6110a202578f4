"""A worker's heartbeats and descriptors, as rows of the AdonisJS engine's table of workers."""

import json
from collections.abc import Mapping, Sequence

from durable_pools.queues.layout import Layout
from durable_pools.wire.descriptor import split_by_group
from durable_pools.wire.payloads import dumps

HEARTBEAT_TTL_SECONDS = 35
STARTING_TTL_SECONDS = 6
_MAX_WHOLE_DESCRIPTORS_BYTES = 128 * 1024  # in one call of Presence.advertise


def row_key(layout: Layout, key: str) -> str:
    return key.removeprefix(layout.address.key_prefix)


def worker_key_rows(
    layout: Layout, instance: str, heartbeats: Mapping[str, bytes], descriptor: bytes | None
) -> dict[str, bytes]:
    """The value of each row, by its key."""
    values = {layout.heartbeat_key(group, instance): each for group, each in heartbeats.items()}
    if descriptor is not None:
        for group, own in _descriptors(layout, list(heartbeats), descriptor).items():
            values[layout.descriptor_key(group, instance)] = own
    return {row_key(layout, key): value for key, value in values.items()}


def _descriptors(layout: Layout, groups: Sequence[str], descriptor: bytes) -> dict[str, bytes]:
    """The descriptor to write under each group.

    A descriptor lists every name, and every full refresh writes it again for each group. That would
    grow with the square of the names. So a worker with many names lists under each group only that
    group's own. The engine routes by the descriptor's other fields, which are the same in all.
    """
    if len(descriptor) * len(groups) <= _MAX_WHOLE_DESCRIPTORS_BYTES:
        return dict.fromkeys(groups, descriptor)
    parts = split_by_group(json.loads(descriptor), layout.groups)
    return {group: dumps(parts[group]) if group in parts else descriptor for group in groups}
