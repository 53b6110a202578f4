"""One address on one broker, as a client uses it."""

import os
from collections.abc import Iterable
from typing import Any

from durable_pools.errors import StartupError
from durable_pools.queues.backend import backend_of
from durable_pools.queues.errors import AclDenied, BrokerError, BrokerRefused
from durable_pools.queues.jobs import Message
from durable_pools.queues.layouts import layout_of
from durable_pools.settings import LOCATION, Settings, own_instance
from durable_pools.values.writing import encode
from durable_pools.wire.messages import ABSENT, Json, Kind
from durable_pools.wire.payloads import PayloadError


class Broker:
    def __init__(self, redis_url: str | None, given: dict[str, Any]) -> None:
        """What is not given comes from the DURABLE_* variables, as it does for a worker."""
        found: dict[str, Any] = {name: os.getenv(variable) for name, variable in LOCATION.items()}
        found = {name: value for name, value in found.items() if value}
        found["instance_id"] = f"{own_instance()}-{os.urandom(4).hex()}"
        given = {**given, "redis_url": redis_url}
        try:
            self.settings = Settings(**found | {k: v for k, v in given.items() if v is not None})
        except StartupError as error:
            raise ValueError(str(error)) from None
        self.servers, self.options = self.settings.servers, self.settings.lease_options
        self.reply_bounds = self.settings.bounds.for_replies()
        self.layout = layout_of(self.settings.address({}))
        self.backend = backend_of(self.servers, self.layout)
        results = [self.layout.queue(Kind.RESULT)]
        self._sender = self.backend.queue(results, self.options)

    def encode(self, fields: Json) -> bytes:
        """A field that is None is left out, except the input: that is left out if ABSENT."""
        present = {k: v for k, v in fields.items() if v is not (ABSENT if k == "input" else None)}
        try:
            return encode(present, self.settings.bounds)
        except PayloadError as error:
            raise ValueError(f"the message {error}") from None

    async def send(self, messages: Iterable[Message], hint: str = "") -> None:
        """`hint` says how to get the rights that this needs."""
        try:
            await self._sender.send(messages)
        except BrokerRefused as error:
            raise with_hint(error, hint) from None

    async def close(self) -> None:
        await self._sender.close()


def with_hint(error: BrokerRefused, hint: str) -> BrokerError:
    return AclDenied(f"{error}. {hint}") if isinstance(error, AclDenied) and hint else error
