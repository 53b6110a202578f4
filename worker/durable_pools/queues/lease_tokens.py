"""The form of a lease token. Tokens are stored with their jobs, so the form must not change.

    INSTANCE:STARTED_MS:RANDOM:CALL.JOB        such as py-pod-1:1767225600000:9f3a01bc:17.2

CALL counts the worker's calls to the store, and JOB counts the jobs that one call claims.

The first two parts name the holder, which lets an observer count each worker's jobs. A restarted
container keeps its instance id, and differs from its former self in the time. A store that has no
other place for the lease's length adds it to the token, as `/30000`.
"""

import os
from itertools import count

from durable_pools.queues.readings import Holder
from durable_pools.wire.messages import now_ms

# These match the start of a token, up to the colon after the time.
HOLDER_REGEX = "^[^:]+:[0-9]{13}:"
HOLDER_LUA_PATTERN = "^[^:]+:" + "%d" * 13 + ":"
INSTANCE_LUA_PATTERN = "^[^:]*"
# Captures the two parts of `LeaseTokens.next_call_prefix`: the `prefix`, and the call's number.
CALL_LUA_PATTERN = "^(.*:)(%d+)%.$"
# Captures the milliseconds of a `length_suffix`.
LENGTH_REGEX = HOLDER_REGEX + ".*/([0-9]{1,12})$"

MAX_LENGTH_WITHOUT_INSTANCE = 60  # characters
FOREIGN_HOLDER = "other"  # what an observer's query gives for a lease that is not in this form


class LeaseTokens:
    """Makes the tokens of one Queue. The store adds each job's number to a call's prefix."""

    def __init__(self, instance: str) -> None:
        self.prefix = f"{holder_prefix(Holder(instance, now_ms()))}{os.urandom(4).hex()}:"
        self._calls = count()

    def next_call_prefix(self) -> str:
        return f"{self.prefix}{next(self._calls)}."


def length_suffix(lease_ms: int) -> str:
    return f"/{lease_ms}"


def holder_prefix(holder: Holder) -> str:
    """What all of a holder's tokens start with."""
    return f"{holder.instance}:{holder.started_ms}:"


def parse_holder(prefix: str) -> Holder:
    """Takes a `holder_prefix`, or FOREIGN_HOLDER."""
    if prefix == FOREIGN_HOLDER:
        return Holder()
    instance, started_ms, _ = prefix.split(":")
    return Holder(instance, int(started_ms))
