"""The `bullmq` transport, which nestjs-durable uses: its names and its constants."""

from durable_pools.queues.layout import Layout
from durable_pools.wire.names import DEFAULT, group_of

STALLED_TOO_OFTEN = "job stalled more than allowable limit"  # BullMQ's own words

# A prioritised job's score is its priority times this, plus a counter. The lowest goes first.
PRIORITY_BAND = 2**32
# A delayed job's score is the time at which it is due times this, plus a counter.
DELAY_SCALE = 4096


class BullmqNames(Layout):
    """The half of a layout that is the same on any store."""

    reads_heartbeat_keys = True
    queues_beats = False
    max_waiting_beats = 1000

    def groups(self, name: str) -> tuple[str, ...]:
        return tuple(group_of(name, partition) for partition in self.partitions)

    def exclusive_groups(self, name: str) -> tuple[str, ...]:
        """A pool with no partition may run beside one whose partition is its namespace's name."""
        return self.groups(name)[:1]

    @property
    def partitions(self) -> tuple[str, ...]:
        """An AdonisJS engine also writes its namespace as the partition, and NestJS does not.

        So an address with a namespace and no partition stands for both spellings.
        """
        partition = self.address.partition
        namespace = self.address.namespace
        if partition == DEFAULT and namespace != DEFAULT:
            return partition, namespace
        return (partition,)

    def task_queue(self, group: str) -> str:
        return self._stored_name(f"tasks-{group}")

    @property
    def reply_channel(self) -> str:
        return f"{self.address.effective_prefix}-run-reply"

    def tenant_channel(self, tenant: str) -> str:
        return f"{self.address.effective_prefix}-tenant-events-{tenant}"

    @property
    def registry_key(self) -> str:
        """The hash in which the engines' later releases look for workers."""
        return f"{self.address.effective_prefix}-workers:instances"

    @property
    def beat_channel(self) -> str:
        return f"{self.address.effective_prefix}-heartbeat"
