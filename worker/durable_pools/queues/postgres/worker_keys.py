"""The engine's table of workers, which feeds its dashboard and tells it of Python workflows."""

import logging
import time
from collections.abc import Mapping, Sequence

from durable_pools.logs import ThrottledLog
from durable_pools.queues.errors import BrokerError
from durable_pools.queues.layout import Layout
from durable_pools.queues.postgres.connection import PostgresConnection, Statement
from durable_pools.queues.postgres.tables import look_at_tables
from durable_pools.queues.worker_keys import HEARTBEAT_TTL_SECONDS, row_key, worker_key_rows
from durable_pools.wire.status import MAX_HEARTBEAT_BYTES

log = logging.getLogger(__name__)

# How long to leave the table alone after an error. It is shorter than the time between two full
# refreshes of the heartbeats, so the next one tries again.
_RETRY_SECONDS = 5


def put(rows: Mapping[str, bytes], ttl_seconds: float) -> Statement:
    texts = [value.decode() for value in rows.values()]
    values = {"keys": list(rows), "values": texts, "ttl_ms": int(ttl_seconds * 1000)}
    return Statement("put_worker_keys", values)


def remove(keys: Sequence[str], expired_under: str) -> Statement:
    return Statement("remove_worker_keys", {"keys": list(keys), "start": expired_under})


class WorkerKeys:
    """One worker's rows. Steps run without them, so an error is only logged.

    The engine makes the table on first use, so it may be missing at first and appear later.
    """

    def __init__(self, connection: PostgresConnection, layout: Layout, instance: str) -> None:
        self._connection = connection
        self._layout = layout
        self._instance = instance
        self._is_usable = False
        self._look_at = 0.0
        self._throttled = ThrottledLog(log)

    async def advertise(self, heartbeats: Mapping[str, bytes], descriptor: bytes | None) -> None:
        rows = worker_key_rows(self._layout, self._instance, heartbeats, descriptor)
        cleanup = [] if descriptor is None else [remove([], self._start)]
        await self._write(
            [put(rows, HEARTBEAT_TTL_SECONDS), *cleanup], may_look=descriptor is not None
        )

    async def withdraw(self, groups: Sequence[str]) -> None:
        layout = self._layout
        kinds = (layout.heartbeat_key, layout.descriptor_key)
        keys = [row_key(layout, key(group, self._instance)) for group in groups for key in kinds]
        await self._write([remove(keys, self._start)], may_look=False)

    async def heartbeats(self) -> dict[str, bytes | int]:
        """The heartbeats of all the namespace's live workers, Node's too, by their Layout keys."""
        start, prefix = f"{self._start}heartbeat:", self._layout.address.key_prefix
        try:
            if not (await look_at_tables(self._connection)).worker_keys.exists:
                return {}
            rows = await self._connection.fetch(
                "list_worker_keys", start=start, max_bytes=MAX_HEARTBEAT_BYTES
            )
        except BrokerError as error:
            self._throttled.warn("unread", f"Node's workers cannot be seen: {error}")
            return {}
        return {prefix + key: size if text is None else text.encode() for key, size, text in rows}

    @property
    def _start(self) -> str:
        return f"{self._layout.address.effective_prefix}-worker-"

    async def _write(self, statements: list[Statement], may_look: bool) -> None:
        try:
            if may_look and not self._is_usable and time.monotonic() >= self._look_at:
                tables = await look_at_tables(self._connection)
                if problem := tables.unusable_worker_keys:
                    raise BrokerError(problem)
                self._is_usable = tables.worker_keys.exists
            if self._is_usable:
                await self._connection.run(statements)
        except BrokerError as error:
            self._is_usable, self._look_at = False, time.monotonic() + _RETRY_SECONDS
            self._throttled.warn("outage", f"the engine will not see this worker: {error}")
