"""Keeps up with what the operator tells the pool's workers."""

import asyncio
import logging
from collections.abc import Callable
from typing import NoReturn

from durable_pools.logs import ThrottledLog
from durable_pools.queues.errors import BrokerError, BrokerRefused
from durable_pools.queues.protocols import Presence
from durable_pools.wire.directives import Directives

log = logging.getLogger(__name__)

_READ_EVERY_SECONDS = 1
_RETRY_SECONDS = 0.25


async def follow_directives(
    presence: Presence, key: str, obey: Callable[[Directives], None]
) -> NoReturn:
    """Calls `obey` once the store has first answered, and again whenever the directives change.

    A document that is missing or cannot be read changes nothing.
    """
    throttled = ThrottledLog(log)
    obeyed: Directives | None = None
    while True:
        directives = obeyed or Directives()
        try:
            if (document := await presence.directives(key)) is not None:
                directives = Directives.from_wire(document)
        except (ValueError, BrokerRefused) as error:
            throttled.warn("unreadable", f"ignoring the pool's directives in {key}: {error}")
        except BrokerError as error:
            log.debug("%s", error)  # the lease loop warns of an outage
            await asyncio.sleep(_RETRY_SECONDS)
            continue
        if directives != obeyed:
            obey(obeyed := directives)
        await asyncio.sleep(_READ_EVERY_SECONDS)
