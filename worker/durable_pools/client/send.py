"""Runs a step with no engine, and takes no result but its own."""

import os
import time
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack
from typing import Any

from durable_pools.client.broker import Broker
from durable_pools.client.dispatcher import task
from durable_pools.client.errors import MalformedReply, ReplyTimeout
from durable_pools.client.results import StepResult, read_result
from durable_pools.wire.payloads import PayloadError
from durable_pools.wire.send import send_run_id

_MAX_BYTES_IN_A_CALL = 2**20
_MAX_TASKS_IN_A_CALL = 100


async def try_step(
    broker: Broker, name: str, value: Any, count: int, patience: float
) -> AsyncGenerator[tuple[StepResult, float], None]:
    """Each result, with the seconds since it was queued. `patience` is for each next one."""
    batch, extras = os.urandom(8).hex(), {"attempt": 1, "lazyPickupBeat": True}
    sample = task(broker, name, value, send_run_id(batch, count), 0, None, extras)
    key, sent_at = broker.layout.send_reply_queue(sample.queue, batch), dict[str, float]()
    step = min(max(_MAX_BYTES_IN_A_CALL // len(sample.payload), 1), _MAX_TASKS_IN_A_CALL)
    unsent = (range(start, min(start + step, count)) for start in range(0, count, step))
    answered, heard_at = 0, time.monotonic()
    async with AsyncExitStack() as stack:
        stack.push_async_callback((inspector := broker.backend.inspector()).close)
        while answered < count:
            if run_ids := [send_run_id(batch, number) for number in next(unsent, ())]:
                sent_at |= dict.fromkeys(run_ids, heard_at := time.monotonic())
                await broker.send(
                    task(broker, name, value, run, 0, None, extras) for run in run_ids
                )
            replies = await inspector.send_replies(key, wait=not run_ids)
            if not (replies or run_ids) and time.monotonic() > heard_at + patience:
                raise ReplyTimeout(
                    f"{count - answered} of {count} steps got no result in {patience:g}s, and "
                    f"stay queued at {sample.queue}. Check that a durable-pools worker serves "
                    "that queue, or raise --timeout."
                )
            for data in replies:
                try:
                    result = read_result(data, broker.reply_bounds)
                except PayloadError as error:
                    raise MalformedReply(f"a result {error}: {data[:200]!r}", data) from None
                if (began := sent_at.pop(result.run_id, None)) is not None:
                    answered, heard_at = answered + 1, time.monotonic()
                    yield result, heard_at - began
