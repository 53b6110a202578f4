"""The keys of one address, and the rights that each kind of client needs on them."""

import re
from abc import abstractmethod
from collections.abc import Collection, Iterable
from typing import ClassVar, NamedTuple

from durable_pools.queues.layout import Layout
from durable_pools.wire.messages import Kind
from durable_pools.wire.names import Address

# Directives are this field of a hash, since every release's workers have had the right to HGET.
DIRECTIVES_FIELD = "json"
_LIMIT_COMMANDS = "get set zadd zrem zcard zremrangebyscore pexpire hset hgetall"


class Sighting(NamedTuple):
    """A task queue, as one of its keys gives it away."""

    queue: str
    key_prefix: str
    prefix: str  # with any namespace in it
    token: str


class RedisLayout(Layout):
    """A queue is known by the text that all of its keys start with."""

    _waiting_keys: ClassVar[re.Pattern[str]]  # with a group for each part of a Sighting

    @classmethod
    def sight(cls, key: str) -> Sighting | None:
        """If jobs wait under this key, at whatever address."""
        found = cls._waiting_keys.fullmatch(key)
        return found and Sighting(*found.groups())

    def kept_apart(self, key_prefix: str | None, control_prefix: str | None) -> Address:
        """This address with whatever else the transport needs to share nothing with others."""
        return self.address

    @property
    def control_channel(self) -> str:
        return f"{self.address.effective_prefix}-control"

    @property
    def admission_prefix(self) -> str:
        """For the engine's own flow control, whose script ignores a connection's `keyPrefix`."""
        return f"{self.address.key_prefix}{self.address.effective_prefix}"

    @abstractmethod
    def waiting_key(self, token: str) -> str:
        """The key in which a person would look for waiting jobs."""

    def worker_rights(self, steps: Collection[str], workflows: Collection[str]) -> set[str]:
        """ACL rules for a worker that serves just these names."""
        rights = {f"&{self.control_channel}", *self._worker_basics(), *self.limit_rights()}
        for name in (*steps, *workflows):
            for each in self.tokens(name):
                rights |= {
                    f"~{self.task_queue(each)}*",
                    f"%W~{self.heartbeat_key(each, '*')}",
                    f"%W~{self.descriptor_key(each, '*')}",
                }
        for kind in (Kind.RESULT, Kind.DECISION, Kind.STEP_EVENT) if workflows else (Kind.RESULT,):
            rights.update(self._producer_rights(self.queue(kind)))
        return rights

    def limit_rights(self) -> set[str]:
        """Every worker has these, because only its code may know which limits it uses."""
        return {f"~{self.limit_scope}*", *commands(_LIMIT_COMMANDS)}

    def tenant_rights(self) -> set[str]:
        """What a worker needs besides, to start runs and ask about them."""
        queues = map(self.queue, (Kind.START_RUN, Kind.RUN_REQUEST))
        return {*self._tenant_basics(), *(r for q in queues for r in self._producer_rights(q))}

    def engine_rights(self) -> set[str]:
        """ACL rules for the engine of this namespace, which may also serve steps itself."""
        return {
            f"&{self.control_channel}",
            f"~{self.heartbeat_key('*', '*')}",
            f"~{self.descriptor_key('*', '*')}",
            f"~{self.admission_prefix}:adm:*",
            f"&{self.admission_prefix}:adm:freed",
            *commands("hkeys incr"),
            *self.limit_rights(),
            *self._engine_basics(),
        }

    def key_patterns(self) -> list[str]:
        """SCAN patterns that match every key of this namespace, and no other's."""
        return sorted(right[1:] for right in self.engine_rights() if right[0] == "~")

    @abstractmethod
    def _tenant_basics(self) -> Iterable[str]: ...

    @abstractmethod
    def _worker_basics(self) -> Iterable[str]: ...

    @abstractmethod
    def _engine_basics(self) -> Iterable[str]: ...

    @abstractmethod
    def _producer_rights(self, queue: str) -> Iterable[str]:
        """What it takes to add jobs to a queue without being able to read them."""


def commands(names: str) -> list[str]:
    return [f"+{name}" for name in names.split()]
