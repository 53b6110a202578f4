"""The operator process: watch always, and lead when the Lease is ours."""

import asyncio
import logging
import os
import secrets
import time
from contextlib import AsyncExitStack
from functools import partial
from ipaddress import ip_address

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from durable_operator.cluster.cache import Cache
from durable_operator.cluster.client import Api, ApiError
from durable_operator.cluster.lease import Leadership
from durable_operator.cluster.secrets import BrokerSecrets, load_installation
from durable_operator.cluster.watches import Watches
from durable_operator.controllers.manager import Manager
from durable_operator.controllers.traffic import Traffic
from durable_operator.metrics import OperatorMetrics
from durable_operator.model.objects import Key
from durable_operator.stores.factory import make_store

log = logging.getLogger(__name__)

_MAX_STUCK_SECONDS = 120  # without a check of who leads, after which the liveness probe fails
_POLL_SECONDS = 0.1  # between checks of whether this replica leads


class Operator:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._namespace = namespace
        self._cache = Cache()
        self._watches = Watches(api, self._cache)
        self._secrets = BrokerSecrets(api, namespace, self._cache)
        self._metrics = OperatorMetrics()
        self._traffic = Traffic()
        # None during the first listing, which a restart would only begin again.
        self._ticked_at: float | None = None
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
                    for each in (
                        self._watches.relist(),
                        self._secrets.run(),
                        self._lead_when_elected(),
                    )
                ]

                async def step_down() -> None:
                    for task in ours:
                        task.cancel()
                    await asyncio.wait(ours)
                    await self._leadership.resign()

                await self._watches.run_kopf(step_down)

    async def _lead_when_elected(self) -> None:
        # A leader that had not listed every pool would remove the Redis users of those it lacked.
        await self._watches.synced.wait()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._leadership.campaign())
            while True:
                await self._until(is_leader=True)
                log.info("leading")
                term = tasks.create_task(self._lead())
                await self._until(is_leader=False)
                log.warning("the Lease was lost; standing by")
                term.cancel()
                await asyncio.wait([term])

    async def _until(self, is_leader: bool) -> None:
        while self._leadership.is_leader() != is_leader:
            self._ticked_at = time.monotonic()
            await asyncio.sleep(_POLL_SECONDS)

    async def _lead(self) -> None:
        is_leader = self._leadership.is_leader
        api = self._api.fenced(is_leader)
        while True:
            try:
                installation = await load_installation(api, self._namespace)
                break
            except ApiError as error:
                log.error("cannot load the installation's key: %s", error)
                await asyncio.sleep(2)
        stores = partial(make_store, may_write=is_leader)
        manager = Manager(api, installation, self._cache, self._secrets, self._metrics, stores)
        self._traffic = manager.pools.traffic
        await manager.run()

    async def _serve_http(self, stack: AsyncExitStack, port: int) -> None:
        async def healthz(_: web.Request) -> web.Response:
            age = 0 if self._ticked_at is None else time.monotonic() - self._ticked_at
            return web.Response(
                status=200 if age < _MAX_STUCK_SECONDS else 503, text=f"last tick {age:.1f}s ago\n"
            )

        async def readyz(_: web.Request) -> web.Response:
            synced = self._watches.synced.is_set()
            return web.Response(
                status=200 if synced else 503, text="ok\n" if synced else "listing\n"
            )

        async def metrics(_: web.Request) -> web.Response:
            body = generate_latest(self._metrics.registry)
            return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

        async def traffic(request: web.Request) -> web.Response:
            """For the admin command, which only those who may exec into this pod can run."""
            if not ip_address(request.remote or "0.0.0.0").is_loopback:
                raise web.HTTPForbidden
            if not self._leadership.is_leader():
                raise web.HTTPServiceUnavailable
            pool = Key(request.query.get("namespace", ""), request.query.get("pool", ""))
            return web.json_response(list(self._traffic.of(pool)))

        app = web.Application()
        pages = (healthz, readyz, metrics, traffic)
        app.add_routes(web.get(f"/{each.__name__}", each) for each in pages)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, port=port).start()
