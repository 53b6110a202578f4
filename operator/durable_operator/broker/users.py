"""Keeps one Redis node's users right. Redis does not replicate them, and may not keep them."""

import logging
from collections.abc import Callable, Mapping, Sequence

from durable_operator.broker.survey import parse_info
from durable_operator.plan.users import User
from durable_pools.queues.errors import BrokerError, BrokerRefused
from durable_pools.queues.redis.connection import Command, Connection

log = logging.getLogger(__name__)

_BATCH = 20  # commands in a round trip, so that Redis is never held for long
_EDITS = ("cmdstat_acl|setuser", "cmdstat_acl|deluser", "cmdstat_acl|load", "run_id")
_SENTINEL_RIGHTS = (
    "+sentinel|get-master-addr-by-name",
    "+sentinel|sentinels",
    "+ping",
    "+client|setname",
)


class NodeUsers:
    """Touches only users whose names start with `prefix`."""

    def __init__(self, connection: Connection, prefix: str, may_write: Callable[[], bool]) -> None:
        self.connection = connection
        self._prefix = prefix
        self._may_write = may_write
        self._applied: dict[str, tuple[User, int]] = {}  # with a hash of how Redis then listed it
        self._wanted: Mapping[str, User] | None = None
        self._edits: object = None

    def has(self, name: str) -> bool:
        return name in self._applied

    async def sync(self, wanted: Mapping[str, User], sweep: bool) -> bool:
        """Returns whether anything was changed."""
        # Listing a thousand users is slow, so it is done only when some user may have changed.
        (stats,) = await self.connection.attempt([("INFO", "server", "commandstats")])
        info = parse_info(stats)
        edits = [info.get(name) for name in _EDITS] if "cmdstat_hello" in info else object()
        if wanted is self._wanted and edits == self._edits:
            return False

        listed = await self._list()
        stale = [
            name
            for name, user in wanted.items()
            if self._applied.get(name) != (user, listed.get(name))
        ]
        orphans = sorted(listed.keys() - wanted.keys()) if sweep else []
        await self._send([self._setuser(name, wanted[name]) for name in stale])
        await self._send([("ACL", "DELUSER", name) for name in orphans])
        if stale or orphans:
            log.info(
                "%s: set %d Redis users and removed %d",
                self.connection.endpoint,
                len(stale),
                len(orphans),
            )
            await self._save()
            # The others keep their first listing, so that a hand edit made since then still shows.
            again = await self._list()
            listed.update({name: again[name] for name in stale if name in again})
        self._applied = {
            name: (user, listed[name]) for name, user in wanted.items() if name in listed
        }
        self._wanted, self._edits = wanted, edits
        return bool(stale or orphans)

    def _setuser(self, name: str, user: User) -> Command:
        rights = _SENTINEL_RIGHTS if self.connection.server["mode"] == b"sentinel" else user.rights
        # `reset` restores the server's default for channels, which may be all of them.
        return ("ACL", "SETUSER", name, "reset", "resetchannels", "on", *user.passwords, *rights)

    async def _list(self) -> dict[str, int]:
        start = f"user {self._prefix}".encode()
        lines = await self.connection.call("ACL", "LIST")
        return {
            line.split(b" ", 2)[1].decode(): hash(line) for line in lines if line.startswith(start)
        }

    async def _send(self, commands: Sequence[Command]) -> None:
        for at in range(0, len(commands), _BATCH):
            if not self._may_write():
                raise BrokerError("this replica is not the leader")
            await self.connection.pipeline(commands[at : at + _BATCH])

    async def _save(self) -> None:
        (reply,) = await self.connection.attempt([("ACL", "SAVE")])
        if isinstance(reply, BrokerRefused) and "not configured" not in str(reply):
            log.warning("users will not outlive a restart: %s", reply)
