"""What a server's users are doing: what they have been denied, and which have connections."""

import re
import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from durable_operator.brokers.status import Denial
from durable_operator.model.identity import engine_namespace_of
from durable_operator.model.problems import safe_excerpt
from durable_operator.stores.store import TIMEOUT_SECONDS
from durable_pools.queues.errors import BrokerError, BrokerRefused
from durable_pools.queues.redis.connection import RedisConnection, fields
from durable_pools.queues.redis.endpoint import Endpoint

_DENIAL_SHOWN_SECONDS = 300
_MAX_DENIALS_OF_A_USER = 3
_MAX_NAME_CHARS = 200
_ASK_AGAIN_SECONDS = 60  # after ACL LOG could not be read
_IDLE_SECONDS = 15  # in which a running engine that has lost its connections makes new ones
# A tenant chooses the names in the log, and the names of its connections.
_MAX_LOG_BYTES = 2**20
_MAX_CLIENTS_BYTES = 16 * 2**20


class UserActivity:
    def __init__(self, endpoint: Endpoint) -> None:
        self._for_log = RedisConnection(endpoint, TIMEOUT_SECONDS, max_reply_bytes=_MAX_LOG_BYTES)
        self._for_clients = RedisConnection(
            endpoint, TIMEOUT_SECONDS, max_reply_bytes=_MAX_CLIENTS_BYTES
        )
        self._log_at = 0.0
        self._unconnected_since: dict[str, float] = {}
        self.denials: tuple[Denial, ...] = ()
        self.connected: frozenset[str] = frozenset()
        self.idle: frozenset[str] = frozenset()

    async def look(self, users: Iterable[str]) -> None:
        """`users` are those that the operator makes. A server may refuse either question."""
        await self._read_log()
        engines = {name: space for name in users if (space := engine_namespace_of(name))}
        counts = Counter(engines.values())
        await self._read_clients({name for name, space in engines.items() if counts[space] > 1})

    async def close(self) -> None:
        """What was seen is forgotten, since the server may have dropped every connection."""
        self._unconnected_since = {}
        await self._for_log.close_when_idle()
        await self._for_clients.close_when_idle()

    async def _read_log(self) -> None:
        if time.monotonic() < self._log_at:
            return
        try:
            self.denials = _denials(await self._for_log.call("ACL", "LOG", 128))
        except BrokerError as error:
            self.denials = ()
            if isinstance(error, BrokerRefused):
                self._log_at = time.monotonic() + _ASK_AGAIN_SECONDS

    async def _read_clients(self, users: set[str]) -> None:
        listed = b""
        try:
            if users:
                listed = await self._for_clients.call("CLIENT", "LIST")
            else:
                await self._for_clients.close()
        except BrokerError:
            users = set()  # nothing is known of any of them
        names = re.findall(r" user=(\S+)", listed.decode(errors="replace"))
        self.connected = frozenset(users.intersection(names))
        now = time.monotonic()
        since = {name: self._unconnected_since.get(name, now) for name in users - self.connected}
        self._unconnected_since = since
        self.idle = frozenset(name for name, at in since.items() if now - at >= _IDLE_SECONDS)


def _denials(entries: list[Any]) -> tuple[Denial, ...]:
    """A refused password is left out. That is usual for a moment after a restart."""
    found = set()
    for entry in map(fields, entries):
        if entry["reason"] != b"auth" and float(entry["age-seconds"]) < _DENIAL_SHOWN_SECONDS:
            user, what, name = (_text(entry[key]) for key in ("username", "reason", "object"))
            found.add(Denial(user=user, what=what, name=name))
    shown = []
    counts = Counter[str]()
    for denial in sorted(found):
        counts[denial.user] += 1
        if counts[denial.user] <= _MAX_DENIALS_OF_A_USER:
            shown.append(denial)
    return tuple(shown)


def _text(value: bytes) -> str:
    text = safe_excerpt(value.decode(errors="replace"), _MAX_NAME_CHARS)
    return "".join(each if each.isprintable() else "?" for each in text)
