"""Keeps the cache up to date, with Kopf's watches and with the operator's own listings.

The listings are needed because Kopf does not say when its first listing is complete, and reports no
deletion that happened while a watch was down.
"""

import asyncio
import logging
import ssl
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from itertools import chain, repeat
from typing import Any, NoReturn

import kopf

from durable_operator.cluster.cache import Cache, Objects
from durable_operator.cluster.client import Api, ApiError
from durable_operator.model.objects import Key

log = logging.getLogger(__name__)

_RELIST_SECONDS = 120
_WATCH_SECONDS = 20  # each watch is restarted after this, so that a dead connection is noticed


class _Backoffs:
    """The delays between Kopf's retries. They never run out, or Kopf would end the process."""

    def __iter__(self) -> Iterator[float]:
        return chain((0.5, 1, 1), repeat(2))


class _NoDiffBase(kopf.DiffBaseStorage):
    """Kopf's own copies each object deeply at every event, to find what has changed in it.

    Only its handlers of changes use that, and the operator has none.
    """

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        pass


class _ConnectionInfo(kopf.ConnectionInfo):
    """Accepts the certificates that the operator's own client does: see credentials.py."""

    def as_ssl_context(self) -> ssl.SSLContext:
        context = super().as_ssl_context()
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return context


class Watches:
    def __init__(self, api: Api, cache: Cache) -> None:
        self._api = api
        self._cache = cache
        self._stale = set(cache.kinds)
        self._suspect = asyncio.Event()  # set when a watch may have missed something
        self._has_logged_in = False
        self.synced = asyncio.Event()

    async def run_kopf(self, on_stop: Callable[[], Awaitable[None]]) -> None:
        """Returns on SIGTERM or SIGINT, and only when `on_stop` has ended every other task."""
        registry = kopf.OperatorRegistry()
        settings = kopf.OperatorSettings()
        settings.posting.enabled = False
        settings.scanning.disabled = True
        settings.persistence.diffbase_storage = _NoDiffBase()
        settings.queueing.idle_timeout = 0.5
        settings.networking.connect_timeout = 5
        settings.networking.request_timeout = 30
        settings.networking.error_backoffs = _Backoffs()
        settings.watching.chunk_size = 200
        settings.watching.server_timeout = _WATCH_SECONDS
        settings.watching.client_timeout = _WATCH_SECONDS + 5
        settings.watching.reconnect_backoff = 0.5
        kopf.on.login(registry=registry)(self._login)

        @kopf.on.cleanup(registry=registry)
        async def stop(**_: Any) -> None:
            await on_stop()

        for kind in self._cache.kinds:
            resource = (kind.resource.api_version, kind.resource.plural)
            kopf.on.event(*resource, registry=registry, id=kind.resource.plural, param=kind)(
                self._on_event
            )
            if kind.selector:
                settings.watching.label_selectors[resource] = kind.selector
        # Kopf would make an identity from the user's name, and a pod's user may have none.
        identity: Any = "durable-operator"
        await kopf.operator(
            registry=registry,
            settings=settings,
            identity=identity,
            clusterwide=True,
            standalone=True,
        )

    async def relist(self) -> NoReturn:
        while True:
            self._suspect.clear()
            try:
                for kind in [kind for kind in self._cache.kinds if kind in self._stale]:
                    self._stale.discard(kind)
                    await self._list(kind)
            except ApiError as error:
                log.warning("cannot list %s: %s", kind.resource.plural, error)
                self._stale.add(kind)
            else:
                self.synced.set()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RELIST_SECONDS):
                        await self._suspect.wait()
                if not self._suspect.is_set():
                    self._stale.update(self._cache.kinds)
            await asyncio.sleep(1)

    async def _list(self, kind: Objects[Any]) -> None:
        present = set()
        async for page in self._api.pages(kind.resource, kind.selector):
            for body in page["items"]:
                present.add(Key.of(body))
                kind.put(body)
        kind.prune(present, int(page["metadata"]["resourceVersion"]))

    async def _on_event(self, event: Any, param: Any = None, **_: Any) -> None:
        kind = param
        body = event["object"]
        if event["type"] == "DELETED":
            kind.drop(Key.of(body), int(body["metadata"]["resourceVersion"]))
        else:
            kind.put(body)
        if event["type"] is None:  # Kopf is listing, so its watch may have had a gap
            self._stale.add(kind)
            self._suspect.set()

    async def _login(self, **_: Any) -> kopf.ConnectionInfo:
        """Kopf calls this at the start, and whenever the API server refuses its credentials."""
        credentials = self._api.credentials
        if self._has_logged_in:
            await credentials.renew(credentials.client)
        self._has_logged_in = True
        configuration = credentials.client.configuration
        header = (await configuration.auth_settings()).get("BearerToken", {}).get("value") or ""
        return _ConnectionInfo(
            server=configuration.host,
            ca_path=configuration.ssl_ca_cert,
            insecure=not configuration.verify_ssl,
            token=header.rpartition(" ")[2] or None,
            certificate_path=configuration.cert_file,
            private_key_path=configuration.key_file,
            proxy_url=configuration.proxy,
        )
