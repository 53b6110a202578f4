"""Listens on the control channels of all of a broker's pools, with one connection."""

import time
from collections.abc import Callable, Collection

from durable_operator.model.problems import Problem
from durable_operator.reasons import Reason
from durable_operator.stores.store import TIMEOUT_SECONDS
from durable_pools.queues.errors import BrokerError, BrokerRefused
from durable_pools.queues.redis.connection import RedisConnection
from durable_pools.queues.redis.endpoint import Endpoint

_FOLLOW_SECONDS = 0.5  # between looks at which channels are wanted
_ASK_AGAIN_SECONDS = 30  # for the channels that were denied
# Events carry outputs. By default Redis itself drops a subscriber that is 32 MiB behind.
_MAX_MESSAGE_BYTES = 40 * 2**20


def not_listening(why: str) -> Problem:
    return Problem(
        reason=Reason.CANCELLATIONS_UNHEARD,
        message=f"A run that is cancelled while its pool has no pod may still start a step. {why}",
    )


class ControlListener:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self.error: BrokerError | None = None  # why it has no connection
        self.denial: Problem | None = None  # of any channel that is wanted
        self.primary_id: str | None = None  # of the server that the broker's address last led to

    async def listen(
        self, channels: Callable[[], Collection[str]], hear: Callable[[str, bytes], None]
    ) -> None:
        """Until no channel is wanted, another server is the primary, or there is an `error`."""
        try:
            await self._listen(channels, hear)
        except BrokerError as error:
            self.error = error
        if not channels():
            self.error = self.denial = None

    async def _listen(
        self, channels: Callable[[], Collection[str]], hear: Callable[[str, bytes], None]
    ) -> None:
        asked: set[str] = set()
        confirmed: set[str] = set()
        follow_at = 0.0
        ask_again_at = time.monotonic() + _ASK_AGAIN_SECONDS
        async with RedisConnection(
            self._endpoint, TIMEOUT_SECONDS, max_reply_bytes=_MAX_MESSAGE_BYTES
        ) as connection:
            # The survey may not have noticed yet that this connection's server is a new one.
            known = (self.primary_id, await connection.server_id())
            self.error = None
            while self.primary_id in known:
                if (now := time.monotonic()) >= follow_at:
                    follow_at = now + _FOLLOW_SECONDS
                    if now >= ask_again_at:
                        ask_again_at = now + _ASK_AGAIN_SECONDS
                        asked &= confirmed
                    if not (wanted := set(channels())):
                        return
                    if wanted <= confirmed:
                        self.denial = None
                    for channel in wanted - asked:  # one by one, since any may be denied
                        await connection.send("SUBSCRIBE", channel)
                    for channel in asked - wanted:
                        await connection.send("UNSUBSCRIBE", channel)
                    asked = wanted
                    confirmed &= wanted
                match await connection.receive(_FOLLOW_SECONDS):
                    case [b"message", bytes(source), message]:
                        hear(source.decode(), message)
                    case [b"subscribe", bytes(source), _]:
                        confirmed.add(source.decode())
                    case BrokerRefused() as refusal:
                        fix = "Let the operator's user subscribe to each namespace's channels."
                        self.denial = self.denial or not_listening(f"{refusal}. {fix}")
