"""How each transport's queues are named as Redis keys."""

import re
from abc import abstractmethod
from collections.abc import Collection, Iterable, Set

from durable_pools.queues.adonis import AdonisNames
from durable_pools.queues.bullmq import BullmqNames
from durable_pools.queues.layout import Layout, ReservedName
from durable_pools.queues.redis.acl import AclRules, AdonisRules, BullmqRules
from durable_pools.wire.names import ADONIS_QUEUE, BULLMQ, DEFAULT

# Directives are this field of a hash, because the workers of both transports may run HGET.
DIRECTIVES_FIELD = "json"


class RedisLayout(Layout):
    """A queue's name is the text that all of its keys start with."""

    @property
    @abstractmethod
    def _acl(self) -> AclRules: ...

    def send_reply_queue(self, task_queue: str, batch: str) -> str:
        return f"{task_queue}trial:{batch}"

    def starting_key(self, group: str, instance: str) -> str:
        return f"{self.task_queue(group)}starting:{instance}"

    @property
    def limit_scope(self) -> str:
        return f"{self.worker_key_prefix}limit:"

    def worker_rights(self, steps: Collection[str], workflows: Collection[str]) -> set[str]:
        return self._acl.worker(steps, workflows)

    def tenant_rights(self) -> set[str]:
        return self._acl.tenant()

    def engine_rights(self) -> set[str]:
        return self._acl.engine()

    def held_engine_rights(self, rights: Set[str]) -> set[str]:
        return self._acl.held_engine(rights)

    def key_patterns(self) -> list[str]:
        """SCAN patterns that match every key of this namespace, and no key of another."""
        return sorted(rule[1:] for rule in self.engine_rights() if rule[0] == "~")

    def reserved_names(self) -> Iterable[ReservedName]:
        """Everything that the engine's user may touch."""
        later = set(self._acl.later_engine())
        rules = (rule for rule in self.engine_rights() if rule[0] in "~&")
        return [_reserved(rule, is_later=rule in later) for rule in rules]

    def partition_names(self, partition: str) -> Iterable[ReservedName]:
        yield from super().partition_names(partition)
        yield from (_reserved(rule, is_later=True) for rule in self._acl.partition(partition))


def _reserved(rule: str, is_later: bool) -> ReservedName:
    name, star, _ = rule[1:].partition("*")
    what = "channel" if rule[0] == "&" else "keys under"
    return ReservedName(what, name, is_prefix=bool(star), later_right=rule if is_later else None)


class BullLayout(BullmqNames, RedisLayout):
    _WAITING_KEY = re.compile(r"(()bull:([^:]+?)-tasks-([^:]+):)(?:wait|paused|prioritized)")
    _GROUPED_KEY = re.compile(r"(bull:([^:]+)-taskgroup(?:@([^:]+))?:)(?:wait|paused|prioritized)")

    @property
    def _acl(self) -> AclRules:
        return BullmqRules(self)

    @classmethod
    def parse_grouped_key(cls, key: str) -> tuple[str, str, str] | None:
        """The queue, the prefix and the partition, if all of an engine's steps wait in this key.

        They do under the engine's option `taskQueues: 'grouped'`, and no pool serves such a queue.
        """
        found = None if cls.parse_waiting_key(key) else cls._GROUPED_KEY.fullmatch(key)
        return found and (found[1], found[2], found[3] or DEFAULT)

    def waiting_key(self, group: str) -> str:
        return f"{self.task_queue(group)}wait"

    def _stored_name(self, name: str) -> str:
        return f"bull:{self.address.effective_prefix}-{name}:"


class AdonisLayout(AdonisNames, RedisLayout):
    _WAITING_KEY = re.compile(r"((.*)jobs::([^:]+):tasks:([^:]+)::)pending")

    @property
    def _acl(self) -> AclRules:
        return AdonisRules(self, self._root)

    def waiting_key(self, group: str) -> str:
        return f"{self.task_queue(group)}pending"

    def _stored_name(self, name: str) -> str:
        return f"{self._root}{name}::"

    @property
    def _root(self) -> str:
        return f"{self.address.key_prefix}jobs::{self.address.effective_prefix}:"


REDIS_LAYOUTS: dict[str, type[RedisLayout]] = {BULLMQ: BullLayout, ADONIS_QUEUE: AdonisLayout}
