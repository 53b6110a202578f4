"""Makes one Redis node's users match the wanted ones.

Redis does not replicate users, and keeps them over a restart only if it has an aclfile.
"""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from durable_operator.model.identity import owner_of
from durable_operator.model.problems import Problem
from durable_operator.model.users import FoundUser, User
from durable_operator.reasons import Reason
from durable_operator.stores.redis.survey import parse_info
from durable_operator.stores.store import StoreSettings
from durable_operator.stores.wanted_users import WantedUsers
from durable_operator.stores.write_failures import RETRY_SECONDS
from durable_pools.queues.errors import BrokerError, BrokerRefused
from durable_pools.queues.redis.acl import SETINFO_RULE
from durable_pools.queues.redis.connection import Command, RedisConnection, fields

log = logging.getLogger(__name__)

_USERS_PER_CALL = 10  # so that Redis is never held for long
# An audit reads every user, and a save writes them all, so both take longer with more users. The
# pause after each is this multiple of the time that it took, to bound its share of Redis's time.
_AUDIT_PAUSE_FACTOR = 10
_SAVE_PAUSE_FACTOR = 100
_EDIT_COUNTERS = ("cmdstat_acl|setuser", "cmdstat_acl|deluser", "cmdstat_acl|load")
_SENTINEL_RIGHTS = (
    "+sentinel|get-master-addr-by-name",
    "+sentinel|sentinels",
    "+ping",
    "+client|setname",
)


class NodeUsers:
    """Touches only one broker's users, and writes only those that have changed.

    It audits all of them only after a restart, or when Redis's command statistics show an edit of
    the ACL that was not ours.
    """

    def __init__(
        self,
        connection: RedisConnection,
        settings: StoreSettings,
        wanted: WantedUsers,
        may_write: Callable[[], bool],
    ) -> None:
        self.connection = connection
        self._settings = settings
        self._wanted = wanted
        self._may_write = may_write
        self._pending = set(wanted.of(settings.broker))
        self._written: dict[str, int] = {}  # a hash of how Redis described each user afterwards
        self._run_id: str | None = None
        self._extra_rights: tuple[str, ...] = ()  # that only some versions of the server have
        self._edits: int | None = None  # the count that Redis should report, if only we edit
        self._audit_at = self._save_at = 0.0
        self._is_saved = True
        self._save_refusal: str | None = None
        # The users as the first audit found them. Each is dropped once we have written it.
        self.found: dict[str, FoundUser] | None = None
        self.refusals: dict[str, str] = {}  # why Redis will not take a user

    def has(self, name: str) -> bool:
        return name in self._written

    def problems(self, is_primary: bool) -> Iterator[Problem]:
        """For the broker's warnings. A pool's user that the primary refuses is that pool's."""
        for name, refusal in sorted(self.refusals.items()):
            if not (is_primary and owner_of(name).namespace):
                yield Problem(
                    reason=Reason.STORE_WRITE_FAILED,
                    message=f"The user {name} cannot be made. {refusal}. Check that this server "
                    "has not renamed or disabled a command.",
                )
        if self._save_refusal:
            yield Problem(
                reason=Reason.USERS_NOT_PERSISTED,
                message=f"The users cannot be saved, so a restart would lose their changes. "
                f"{self._save_refusal.rstrip('.')}. Check that the aclfile's folder is writable.",
            )

    def changed(self, names: Collection[str]) -> None:
        self._pending.update(names)

    async def sync(self, on_written: Callable[[Sequence[str]], None]) -> None:
        """`on_written` is called with each batch of users that was set, refused or removed."""
        try:
            await self._audit_if_edited()
            decided = sorted(filter(self._wanted.is_decided, self._pending))
            for names in _batches(decided):
                await self._write(names)
                on_written(names)
            if decided:
                log.info("%s: wrote %d Redis users", self.connection.endpoint, len(decided))
            await self._save()
        except BrokerError:
            self._edits = None  # a write may or may not have been counted
            self._audit_at = 0
            raise

    async def _audit_if_edited(self) -> None:
        (reply,) = await self.connection.attempt([("INFO", "server", "commandstats")])
        info = parse_info(reply)
        calls = (info.get(name, "calls=0").partition(",")[0] for name in _EDIT_COUNTERS)
        edits = sum(int(each.removeprefix("calls=")) for each in calls)
        is_counted = "cmdstat_hello" in info  # a Sentinel or a managed Redis may have no statistics
        can_wait = (is_counted and edits == self._edits) or time.monotonic() < self._audit_at
        if can_wait and info.get("run_id") == self._run_id:
            return
        began = time.monotonic()
        await self._audit()
        await self._find_extra_rights()
        self._run_id = info.get("run_id")
        self._edits = edits
        self._audit_at = time.monotonic() + max(
            _AUDIT_PAUSE_FACTOR * (time.monotonic() - began), 0.5
        )

    async def _audit(self) -> None:
        """Marks each user that is missing, or is not as we last wrote it."""
        prefix = str(self._settings.user_prefix).encode()
        listed = await self.connection.call("ACL", "USERS")
        # A name that is not ASCII is not one that we made.
        ours = [name.decode() for name in listed if name.startswith(prefix) and name.isascii()]
        intact = set()
        found = {}
        for names in _batches(ours):
            replies = await self.connection.pipeline([("ACL", "GETUSER", name) for name in names])
            for name, reply in zip(names, replies, strict=True):
                if self._written.get(name) == _fingerprint(reply):
                    intact.add(name)
                elif self.found is None and reply:
                    found[name] = _found(reply)
        self._written = {name: self._written[name] for name in intact}
        self._pending |= {*ours, *self._wanted.of(self._settings.broker)} - intact
        if self.found is None:
            self.found = found

    async def _find_extra_rights(self) -> None:
        """Asks the server which commands it has, since a managed one may hide some."""
        (commands,) = await self.connection.attempt([("ACL", "CAT", "connection")])
        has_it = isinstance(commands, list) and SETINFO_RULE.removeprefix("+").encode() in commands
        rights = (SETINFO_RULE,) if has_it else ()
        if rights != self._extra_rights:
            self._extra_rights = rights
            self._pending.update(self._wanted.of(self._settings.broker))

    async def _write(self, names: Sequence[str]) -> None:
        if not self._may_write():
            raise BrokerError("this replica is not the leader")
        # An owner may have changed its mind while an earlier batch was being written.
        table = self._wanted.of(self._settings.broker)
        users = {name: table.get(name) for name in names if self._wanted.is_decided(name)}
        commands: list[Command] = []
        for name, user in users.items():
            commands.append(self._setuser(name, user) if user else ("ACL", "DELUSER", name))
            commands.append(("ACL", "GETUSER", name))
        self._pending -= users.keys()
        try:
            replies = await self.connection.attempt(commands) if commands else []
            for name, answer, described in zip(users, replies[::2], replies[1::2], strict=True):
                self._note(name, answer, described)
        except BrokerError:
            self._pending |= users.keys()
            raise

    def _note(self, name: str, answer: Any, described: Any) -> None:
        self.refusals.pop(name, None)
        for reply in (answer, described):
            if isinstance(reply, BrokerRefused) and "SETUSER modifier" not in str(reply):
                raise reply  # it is the command that is refused, and not this one user
        if self._edits is not None:
            self._edits += 1
        if isinstance(answer, BrokerRefused):
            self.refusals[name] = str(answer)
            return
        self._is_saved = False
        if self.found:
            self.found.pop(name, None)
        if described is None:
            self._written.pop(name, None)
        else:
            self._written[name] = _fingerprint(described)

    def _setuser(self, name: str, user: User) -> Command:
        rights = _SENTINEL_RIGHTS if self.connection.server["mode"] == b"sentinel" else user.rights
        rights = (*rights, *self._extra_rights)
        # `reset` restores the server's default for channels, which may be all of them.
        return ("ACL", "SETUSER", name, "reset", "resetchannels", "on", *user.passwords, *rights)

    async def _save(self) -> None:
        began = time.monotonic()
        if self._is_saved or began < self._save_at:
            return
        (reply,) = await self.connection.attempt([("ACL", "SAVE")])
        has_failed = isinstance(reply, BrokerRefused) and "not configured" not in str(reply)
        self._is_saved = not has_failed
        self._save_refusal = str(reply) if has_failed else None
        pause = _SAVE_PAUSE_FACTOR * (time.monotonic() - began)
        self._save_at = began + max(pause, RETRY_SECONDS if has_failed else 0)


def _batches(names: Sequence[str]) -> Iterator[Sequence[str]]:
    return (names[at : at + _USERS_PER_CALL] for at in range(0, len(names), _USERS_PER_CALL))


def _fingerprint(described: Any) -> int:
    return hash(repr(described))


def _found(described: list[Any]) -> FoundUser:
    user = fields(described)
    hashes = frozenset(each.decode() for each in user["passwords"])
    keys = b" ".join(each["keys"] for each in (user, *map(fields, user["selectors"])))
    return FoundUser(password_hashes=hashes, key_rules=keys.decode(errors="replace").strip())
