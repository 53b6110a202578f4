"""Writes what permits.lua is asked, and reads its answer."""

from collections.abc import Sequence
from typing import Any

import msgspec

from durable_pools.queues.jobs import ClaimRequest, ExchangeResult, Job, LimitUpdates, Permits
from durable_pools.wire.limits import Limit, parse_rate


def for_exchange(scope: str, claims: Sequence[ClaimRequest], updates: LimitUpdates | None) -> bytes:
    asks = {
        claim.queue: {
            "limits": [_values(limit) for limit in claim.limits],
            "resume": [job.lease.decode() for job in claim.resume],
        }
        for claim in claims
        if claim.limits or claim.resume
    }
    request: dict[str, Any] = {"scope": scope, "asks": asks}
    if updates:
        request |= {"charges": updates.charges, "pauses": updates.pauses}
        request |= {"started": _texts(updates.started), "returned": _texts(updates.returned)}
    return msgspec.json.encode(request)


def for_leases(scope: str, jobs: Sequence[Job] = ()) -> bytes:
    held = {job.lease.decode(): job.permits for job in jobs if job.permits}
    return msgspec.json.encode({"scope": scope, "held": held})


def read_answer(
    result: ExchangeResult, claims: Sequence[ClaimRequest], limited: list[Any], resumed: list[bytes]
) -> None:
    """Adds it to the result, and notes on each job the permits that it was given."""
    for queue, wait_ms in zip(limited[::2], limited[1::2], strict=True):
        result.limited[queue.decode()] = wait_ms / 1000
    result.resumed = [job for claim in claims for job in claim.resume if job.lease in resumed]
    names = {claim.queue: tuple(limit.name for limit in claim.limits) for claim in claims}
    for job in (*result.jobs, *result.resumed):
        job.permits = names[job.queue]


def _values(limit: Limit) -> dict[str, object]:
    allowance, period = parse_rate(limit.rate) if limit.rate else (0, 0)
    rate = {"allowance": allowance, "period": period * 1000}
    return {"name": limit.name, "concurrency": limit.concurrency or 0, **rate}


def _texts(permits: Sequence[Permits]) -> list[dict[str, object]]:
    return [{"lease": each.lease.decode(), "limits": each.limits} for each in permits]
