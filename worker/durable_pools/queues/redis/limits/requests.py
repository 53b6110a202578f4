"""Encodes the JSON request that permits.lua reads, and decodes its answer."""

import math
from collections.abc import Sequence
from typing import Any

import msgspec

from durable_pools.queues.jobs import (
    ClaimRequest,
    ExchangeResult,
    Job,
    LimitUpdates,
    PeekRequest,
    Permits,
    QueueRequest,
    ResumeRequest,
)
from durable_pools.wire.limits import Limit, parse_rate


def for_exchange(
    scope: str, requests: Sequence[QueueRequest], updates: LimitUpdates | None
) -> bytes:
    asks: dict[str, object] = {}
    for each in requests:
        if isinstance(each, ResumeRequest):
            leases = [job.lease.decode() for job in each.jobs]
            asks[each.queue] = {"limits": list(map(_values, each.limits)), "resume": leases}
        elif isinstance(each, ClaimRequest) and each.limits:
            asks[each.queue] = {"limits": list(map(_values, each.limits)), "resume": []}
    request: dict[str, Any] = {"scope": scope, "asks": asks}
    if updates:
        request |= {"charges": updates.charges, "pauses": updates.pauses}
        request |= {"started": _texts(updates.started), "returned": _texts(updates.returned)}
        request["kept"] = _texts(updates.kept)
        if updates.horizon_ms < math.inf:
            request["horizon_ms"] = int(updates.horizon_ms)
    return msgspec.json.encode(request)


def for_leases(scope: str, jobs: Sequence[Job] = ()) -> bytes:
    held = {job.lease.decode(): job.permits for job in jobs if job.permits}
    return msgspec.json.encode({"scope": scope, "held": held})


def read_answer(
    result: ExchangeResult,
    requests: Sequence[QueueRequest],
    limited: list[Any],
    resumed: list[bytes],
) -> None:
    """Adds the answer to the result, and records on each job the permits that it was given."""
    for queue, wait_ms in zip(limited[::2], limited[1::2], strict=True):
        result.limited[queue.decode()] = wait_ms / 1000
    asked = (job for each in requests if isinstance(each, ResumeRequest) for job in each.jobs)
    result.resumed = [job for job in asked if job.lease in resumed]
    names = {
        each.queue: tuple(limit.name for limit in each.limits)
        for each in requests
        if not isinstance(each, PeekRequest)
    }
    for job in (*result.jobs, *result.resumed):
        job.permits = names[job.queue]


def _values(limit: Limit) -> dict[str, object]:
    allowance, period = parse_rate(limit.rate) if limit.rate else (0, 0)
    rate = {"allowance": allowance, "period": period * 1000}
    return {"name": limit.name, "concurrency": limit.concurrency or 0, **rate}


def _texts(permits: Sequence[Permits]) -> list[dict[str, object]]:
    return [{"lease": each.lease.decode(), "limits": each.limits} for each in permits]
