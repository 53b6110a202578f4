"""The operator process: watch always, and lead when the Lease is ours."""

import asyncio
import logging
import os
import secrets
import time
from contextlib import AsyncExitStack

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from durable_operator.cluster.cache import Cache
from durable_operator.cluster.client import Api, ApiError
from durable_operator.cluster.lease import Leadership
from durable_operator.cluster.vault import Vault, load_installation
from durable_operator.cluster.watches import Watches
from durable_operator.controller import lead
from durable_operator.metrics import Metrics

log = logging.getLogger(__name__)

_STALE = 60  # seconds without a tick, after which the process asks to be restarted
_POLL = 0.1


class Operator:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._namespace = namespace
        self._cache = Cache()
        self._watches = Watches(api, self._cache)
        self._vault = Vault(api, namespace, self._cache)
        self._metrics = Metrics()
        identity = f"{os.uname().nodename}_{secrets.token_hex(4)}"
        self._leadership = Leadership(api, namespace, identity)
        self._metrics.leader.set_function(self._leadership.is_leader)

    async def run(self, http_port: int | None) -> None:
        """Until SIGTERM or SIGINT."""
        async with AsyncExitStack() as stack:
            if http_port:
                await self._serve_http(stack, http_port)
            async with asyncio.TaskGroup() as tasks:
                ours = [
                    tasks.create_task(each)
                    for each in (self._watches.relist(), self._vault.run(), self._stand())
                ]

                async def step_down() -> None:
                    for task in ours:
                        task.cancel()
                    await asyncio.wait(ours)
                    await self._leadership.resign()

                await self._watches.run_kopf(step_down)

    async def _stand(self) -> None:
        await self._watches.synced.wait()  # a leader with half a cache would sweep live users
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._leadership.campaign())
            while True:
                while not self._leadership.is_leader():
                    self._metrics.ticked_at = time.monotonic()
                    await asyncio.sleep(_POLL)
                log.info("leading")
                term = tasks.create_task(self._lead())
                while self._leadership.is_leader():
                    await asyncio.sleep(_POLL)
                log.warning("the Lease was lost; standing by")
                term.cancel()

    async def _lead(self) -> None:
        is_leader = self._leadership.is_leader
        while True:
            try:
                installation = await load_installation(self._api.fenced(is_leader), self._namespace)
                break
            except ApiError as error:
                log.error("cannot load the installation's key: %s", error)
                await asyncio.sleep(2)
        await lead(self._api, installation, self._cache, self._vault, self._metrics, is_leader)

    async def _serve_http(self, stack: AsyncExitStack, port: int) -> None:
        async def healthz(_: web.Request) -> web.Response:
            age = time.monotonic() - self._metrics.ticked_at
            return web.Response(
                status=200 if age < _STALE else 503, text=f"last tick {age:.1f}s ago\n"
            )

        async def readyz(_: web.Request) -> web.Response:
            synced = self._watches.synced.is_set()
            return web.Response(
                status=200 if synced else 503, text="ok\n" if synced else "listing\n"
            )

        async def metrics(_: web.Request) -> web.Response:
            body = generate_latest(self._metrics.registry)
            return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

        app = web.Application()
        app.add_routes(web.get(f"/{each.__name__}", each) for each in (healthz, readyz, metrics))
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, port=port).start()
