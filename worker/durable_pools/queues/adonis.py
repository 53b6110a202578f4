"""The `adonis-queue` transport, which the AdonisJS engine uses: its names and its constants.

The engine writes its queues through an adapter of @boringnode/queue, one for Redis and one for SQL
databases. "The adapter" always means that. It wraps each job's data in a JSON envelope.
"""

from dataclasses import replace

from durable_pools.queues.layout import Layout
from durable_pools.wire.messages import Json
from durable_pools.wire.names import DEFAULT, DEFAULT_PREFIX, Address, group_of

# A pending job's score is its priority times PRIORITY_BAND, plus the time at which it was queued.
# The lowest score goes first.
PRIORITY_BAND = 10**13
DEFAULT_PRIORITY = 5
LAST_PRIORITY = 10
# No job was queued before 2001, so `fair_by` uses the part of each band below this for its rounds.
EARLIEST_TIME_MS = 10**12
SCORES_PER_ROUND = 4096

# How long a Node worker's claim is left alone, unless the user sets `peer_stall_threshold`.
PEER_LEASE_MS = 120_000  # if the claim has a lease token, which adapter 0.9 writes on Redis
UNRENEWED_PEER_LEASE_MS = 1_800_000  # otherwise, since the engine's early releases never renew

MAX_UNREAD_BEATS = 10_000  # beyond this, the engine is taken to have stopped reading them
# The beats of waiting jobs go behind those of running steps, and stop while this many are unread.
MAX_UNREAD_WAITING_BEATS = 1000
REGISTRATION_ID_PREFIX = "d0ab1e00"  # tells our registrations from those of Node's workers


def stalled_too_often(max_stalls: int) -> str:
    """The adapter's own words."""
    return f"stalled more than {max_stalls} times"


class AdonisNames(Layout):
    """The half of a layout that is the same on any store."""

    reads_heartbeat_keys = False  # it keeps its list of workers in its own database
    queues_beats = True
    max_waiting_beats = 100

    def groups(self, name: str) -> tuple[str, ...]:
        """An engine with a namespace also writes it as the partition. Later releases may not."""
        spellings = group_of(name, self.tenant), group_of(name, self.address.partition)
        return tuple(dict.fromkeys(spellings))

    @property
    def tenant(self) -> str:
        address = self.address
        return address.namespace if address.partition == DEFAULT else address.partition

    @property
    def control_channel(self) -> str:
        return f"{self.address.control_prefix or DEFAULT_PREFIX}-control"

    def _own_channels_namespaces(self, partition: str) -> frozenset[str] | None:
        is_shared = self.control_channel == self.shared_control_channel
        return frozenset([partition, self.tenant]) if is_shared else None

    def kept_apart(self, key_prefix: str | None, control_prefix: str | None) -> Address:
        """By default the engine gives every namespace the same control channel."""
        control_prefix = control_prefix or self.address.effective_prefix
        return replace(self.address, key_prefix=key_prefix or "", control_prefix=control_prefix)

    def return_address(self, instance: str) -> Json:
        return {"replyTo": instance}

    def task_queue(self, group: str) -> str:
        return self._stored_name(f"tasks:{group}")

    @property
    def registrations(self) -> str:
        """The queue on which workers and tenants announce themselves to the engine."""
        return self._stored_name("inbox-registrations")

    def inbox(self, instance: str, for_events: bool) -> str:
        """The queue of one tenant instance's live events, or of the replies to its requests."""
        return self._stored_name(f"{'tenant-events' if for_events else 'run-replies'}:{instance}")
