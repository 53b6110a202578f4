"""Keeps the engine from timing out the steps that wait for this worker's slots or permits."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from typing import NoReturn

from durable_pools.logs import ThrottledLog
from durable_pools.queues.backlog import BEAT_EVERY_SECONDS, Backlog, WaitingBeats
from durable_pools.queues.errors import BrokerError, BrokerRefused

log = logging.getLogger(__name__)


async def beat_for_waiting_jobs(
    backlog: Backlog, beats: WaitingBeats, queues: Callable[[], Collection[str]]
) -> NoReturn:
    """`queues` gives those that may have a job, and that the worker is able to serve."""
    throttled = ThrottledLog(log)
    while True:
        began = time.monotonic()
        try:
            if waiting := queues():
                await beats.send(backlog, waiting)
        except BrokerRefused as error:
            throttled.warn("refused", f"waiting steps get no beats: {error}")
        except BrokerError as error:
            log.debug("%s", error)  # the lease loop warns of an outage
        await asyncio.sleep(max(began + BEAT_EVERY_SECONDS - time.monotonic(), 0.1))
