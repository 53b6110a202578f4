"""What the queues are called in the jobs table, and where our own rows go."""

import re

from durable_pools.queues.redis.adonis.layout import AdonisLayout

MAX_NAME_LENGTH = 255  # of the table's id, queue and worker_id
_OWN_QUEUE = "durable-pools"


class PostgresLayout(AdonisLayout):
    """The names are those of the Redis adapter, without what it puts around them to make keys."""

    _waiting_keys = re.compile(r"(()([^:]+):tasks:([^:]+))")

    def waiting_key(self, token: str) -> str:
        return self.task_queue(token)

    @staticmethod
    def send_reply_queue(task_queue: str, batch: str) -> str:
        return f"{own_queue(task_queue)}:{batch}"

    def starting_key(self, token: str, instance: str) -> str:
        return self._named(f"starting:{token}:{instance}")

    @property
    def limit_scope(self) -> str:
        return f"{own_queue(self._root)}:limit:"

    @property
    def _root(self) -> str:
        return f"{self.address.effective_prefix}:"

    def _named(self, name: str) -> str:
        return f"{self._root}{name}"


def own_queue(name: str) -> str:
    """The queue that holds our own rows, in the namespace of this key or queue."""
    prefix = re.sub("-worker-(heartbeat|descriptor)$", "", name.partition(":")[0])
    return f"{prefix}:{_OWN_QUEUE}"
