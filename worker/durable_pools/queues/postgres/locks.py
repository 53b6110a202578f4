"""Jobs whose rows another session has locked, as a person's open transaction does."""

import time
from collections.abc import Mapping, Sequence
from itertools import compress

from durable_pools.queues.jobs import ExchangeResult, LeaseOutcome, Settlement
from durable_pools.queues.postgres.claims import Claim
from durable_pools.queues.postgres.connection import PostgresConnection

# How long a settlement waits for its row. A renewal or another worker's claim holds one for less.
LOCK_TIMEOUT_MS = 100

Numbered = Mapping[int, Settlement]  # by their places in an exchange


class LockedSettlements:
    """Takes settlements whose rows are locked out of a call, and says so in its reply.

    Looking for locks in every call would slow every step. So it is done only after a call has timed
    out on a lock, and for the settlements that were found locked then.
    """

    def __init__(self, connection: PostgresConnection) -> None:
        self._connection = connection
        self._leases: set[bytes] = set()  # that were locked when they were last sent

    async def leave_out_known(self, settlements: Numbered, reply: ExchangeResult) -> Numbered:
        if not self._leases:
            return settlements
        known = {n: each for n, each in settlements.items() if each.job.lease in self._leases}
        others = {n: each for n, each in settlements.items() if n not in known}
        return {**others, **await self.leave_out(known, reply)}

    async def leave_out(self, settlements: Numbered, reply: ExchangeResult) -> Numbered:
        rows = [(each.job.id.decode(), each.job.queue) for each in settlements.values()]
        locked = await _which_are_locked(self._connection, rows)
        self._leases -= {each.job.lease for each in settlements.values()}
        free = dict(settlements)
        for number in compress(settlements, locked):
            job = free.pop(number).job
            self._leases.add(job.lease)
            reply.outcomes[number] = LeaseOutcome.LOCKED
            reply.errors.append(
                f"{job.queue} for now: another session has locked the row of job "
                f"{job.id.decode()}, which waits until that session's transaction ends"
            )
        return free


class LockedClaims:
    """A lease cannot be renewed while its row is locked, so it runs out though its worker lives.

    A sweep therefore leaves such a claim alone until one lease after it last saw the lock.
    """

    def __init__(self, connection: PostgresConnection, lease: float) -> None:
        self._connection = connection
        self._lease = lease
        self._spared_until: dict[Claim, float] = {}

    async def leave_out(self, claims: Sequence[Claim]) -> list[Claim]:
        locked = await _which_are_locked(self._connection, [(x.id, x.queue) for x in claims])
        now = time.monotonic()
        spared = {claim: until for claim, until in self._spared_until.items() if until > now}
        spared |= dict.fromkeys(compress(claims, locked), now + self._lease)
        self._spared_until = spared
        return [claim for claim in claims if claim not in spared]


async def _which_are_locked(
    connection: PostgresConnection, rows: Sequence[tuple[str, str]]
) -> list[bool]:
    """Each row is given as its id and its queue."""
    if not rows:
        return []
    ids, queues = map(list, zip(*rows, strict=True))
    found = await connection.fetch("locked", ids=ids, queues=queues)
    return [is_locked for _, is_locked in sorted(found)]
