"""How the queues are named in the jobs table, and where our own rows go."""

import re
from collections.abc import Collection, Iterable

from durable_pools.queues.adonis import AdonisNames
from durable_pools.queues.layout import ReservedName

MAX_NAME_LENGTH = 255  # of the table's columns id, queue and worker_id
TABLE_RIGHTS = ("SELECT", "INSERT", "UPDATE", "DELETE")
_OWN_QUEUE = "durable-pools"


class PostgresLayout(AdonisNames):
    """A queue's name is the value of its rows' `queue` column."""

    _WAITING_KEY = re.compile(r"(()([^:]+):tasks:([^:]+))")

    def _stored_name(self, name: str) -> str:
        return f"{self.address.effective_prefix}:{name}"

    def waiting_key(self, group: str) -> str:
        return self.task_queue(group)

    def send_reply_queue(self, task_queue: str, batch: str) -> str:
        return f"{own_queue(task_queue)}:{batch}"

    def starting_key(self, group: str, instance: str) -> str:
        return self._stored_name(f"starting:{group}:{instance}")

    @property
    def limit_scope(self) -> str:
        return f"{own_queue(self.address.effective_prefix)}:limit:"

    def reserved_names(self) -> Iterable[ReservedName]:
        """The queues, the workers' rows, and the control channel on any Redis beside the table."""
        workers = (f"{self.worker_key_prefix}{kind}:" for kind in ("heartbeat", "descriptor"))
        for prefix in (self._stored_name(""), *workers):
            yield ReservedName("rows under", prefix, is_prefix=True)
        yield ReservedName("channel", self.control_channel, is_prefix=False)

    def worker_rights(self, steps: Collection[str], workflows: Collection[str]) -> set[str]:
        """Privileges on the jobs table. They are the same for every role, and isolate nothing."""
        return set(TABLE_RIGHTS)

    def tenant_rights(self) -> set[str]:
        return set()

    def engine_rights(self) -> set[str]:
        return set(TABLE_RIGHTS)


def prefix_of(queue: str) -> str:
    """What all the queues of one namespace start with, up to the first colon."""
    return queue.partition(":")[0]


def own_queue(name: str) -> str:
    """The queue that holds our own rows, in the namespace that this key or queue belongs to."""
    prefix = re.sub("-worker-(heartbeat|descriptor)$", "", prefix_of(name))
    return f"{prefix}:{_OWN_QUEUE}"
