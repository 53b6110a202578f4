"""The Secrets in the operator's own namespace: those that it generates, and those brokers name."""

import asyncio
import logging
import secrets
from base64 import b64decode
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NoReturn

from durable_operator.brokers.connection import SecretData, secrets_named
from durable_operator.cluster.cache import Cache
from durable_operator.cluster.client import SECRETS, Api, ApiError
from durable_operator.model.identity import Installation
from durable_operator.model.objects import DurableBroker, Key

log = logging.getLogger(__name__)

INSTALLATION_SECRET = "durable-pools-installation"
_POLL_SECONDS = 5


async def ensure_secret(api: Api, key: Key, values: Mapping[str, str]) -> dict[str, bytes]:
    """The Secret's data. It is made from `values` only if it does not exist."""
    while (body := await api.get(SECRETS, key)) is None:
        try:
            await api.create(SECRETS, {"metadata": key._asdict(), "stringData": values})
        except ApiError as error:
            if error.status != 409:  # another replica was first
                raise
    return {name: b64decode(value) for name, value in body.get("data", {}).items()}


async def load_installation(api: Api, namespace: str) -> Installation:
    fresh = {"id": secrets.token_hex(4), "key": secrets.token_hex(32)}
    data = await ensure_secret(api, Key(namespace, INSTALLATION_SECRET), fresh)
    if not (data.get("id", b"").isalnum() and len(data.get("key", b"")) >= 32):
        raise ApiError(0, f"Secret {INSTALLATION_SECRET} needs an id and a key of 32 bytes or more")
    return Installation(id=data["id"].decode(), key=data["key"])


class BrokerSecrets:
    """The Secrets that brokers name. They are polled, since a watch would fetch every Secret."""

    def __init__(self, api: Api, namespace: str, cache: Cache) -> None:
        self._api = api
        self._cache = cache
        self._new_name = asyncio.Event()
        self._asked: set[str] = set()
        self.namespace = namespace
        self.data: SecretData = {}
        self.listeners: list[Callable[[], None]] = []

    def has_looked_for(self, names: set[str]) -> bool:
        """If not, it looks at once, and then tells its listeners."""
        if not names <= self._asked:
            self._new_name.set()
        return names <= self._asked

    async def run(self) -> NoReturn:
        while True:
            self._new_name.clear()
            try:
                await self._read()
            except ApiError as error:
                log.warning("cannot read the brokers' Secrets: %s", error)
                await asyncio.sleep(1)
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._new_name.wait()

    async def _read(self) -> None:
        brokers = [
            each for each in self._cache.brokers.items.values() if isinstance(each, DurableBroker)
        ]
        names = {name for broker in brokers for name in secrets_named(broker.spec)}
        found = {name: await self._api.get(SECRETS, Key(self.namespace, name)) for name in names}
        data = {name: body.get("data", {}) for name, body in found.items() if body}
        if (data, names) != (self.data, self._asked):
            self.data = data
            self._asked = names
            for listener in self.listeners:
                listener()
