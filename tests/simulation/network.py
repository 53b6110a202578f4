"""The way from one client to the store, and what can go wrong on it."""

import asyncio
import math
from contextvars import Context

from durable_pools.queues.errors import BrokerError

TIMEOUT = 2  # after which a call that stands still fails, as it does for a short lease


class Network:
    """What is wrong for every client."""

    def __init__(self):
        self.refuses_until = self.hangs_until = self.loses_replies_until = -math.inf
        self.troubled_until = -math.inf  # the last moment at which any of those held

    def is_down(self, now):
        return now < self.refuses_until or now < self.hangs_until


class Link:
    """Implements the Link of the store in memory."""

    def __init__(self, fleet, on_cancellation=None):
        self._fleet, self._loop, self._network = fleet, fleet.loop, fleet.network
        self._latency = fleet.scenario.latency
        self._on_cancellation = on_cancellation
        self._outside = Context()  # a call that is on its way outlives the process that sent it
        self.cut_until = -math.inf

    async def __call__(self, operation):
        reply = self._loop.create_future()
        self._loop.call_later(self._latency, self._arrive, operation, reply, context=self._outside)
        result = await reply
        if type(result) is bytes and b'"cancel"' in result:
            self._on_cancellation(result)
        return result

    def _arrive(self, operation, reply):
        now, network = self._loop.now, self._network
        if now < network.refuses_until or self._fleet.is_over:
            _fail(reply, "the connection was refused")
        elif now < self.cut_until:
            self._loop.call_later(TIMEOUT, _fail, reply, "the store does not answer")
        elif now < network.hangs_until:  # the store acts on it later, even if nobody waits by then
            self._loop.call_later(TIMEOUT, _fail, reply, "the store does not answer")
            self._loop.call_later(network.hangs_until - now, self._arrive, operation, reply)
        else:
            result = operation()
            if now < network.loses_replies_until and self._fleet.draw.random() < 0.3:
                _fail(reply, "the connection was reset")
            elif self._latency > 0.001:
                self._loop.call_later(self._latency, _answer, reply, result)
            else:
                _answer(reply, result)


def _answer(reply: asyncio.Future, result):
    if not reply.done():
        reply.set_result(result)


def _fail(reply, why):
    if not reply.done():
        reply.set_exception(BrokerError(why))
        reply.exception()  # its process may be dead, and then nobody else would read it
