"""A worker's life: start the runners, work, drain, and stop."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from durable_pools.errors import StartupError
from durable_pools.queues.backend import Backend
from durable_pools.queues.errors import BrokerUnsupported
from durable_pools.queues.layout import Layout
from durable_pools.queues.layouts import layout_of
from durable_pools.runner.messages import Manifest
from durable_pools.settings import Settings
from durable_pools.supervisor.heartbeats import announce_starting
from durable_pools.supervisor.probes import serve_probes
from durable_pools.supervisor.routes import layout_to_serve
from durable_pools.supervisor.runner_pool import RunnerHandle, RunnerPool
from durable_pools.supervisor.service import Service

log = logging.getLogger(__name__)

# Seconds to wait for Redis to take the last jobs, after a drain's time is up. A pod's grace period
# allows for it.
_LAST_DELIVERY = 30


class Supervisor:
    def __init__(self, settings: Settings, launch: Callable[[], RunnerHandle]) -> None:
        self._settings = settings
        self._launch = launch
        self._changed = asyncio.Event()
        self._stopping = self._hurrying = False
        self._service: Service | None = None

    def stop(self, hurry: bool = False) -> None:
        """Begin to drain. In a hurry, running steps are handed back without being waited for."""
        self._stopping = True
        self._hurrying |= hurry
        if self._service and not self._service.table.draining:
            self._service.drain()
            log.info("draining: %d steps in flight", len(self._service.table.entries))
        self._changed.set()

    def interrupt(self) -> None:
        """Ctrl-C: the first drains, and the second hurries."""
        self.stop(hurry=self._stopping)

    async def run(self) -> bool:
        """Returns whether every job that it held was settled or handed back."""
        try:
            async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
                self._pool = RunnerPool(self._launch, self._settings, self._on_pool_change, tasks)
                self._pool.replenish()
                if port := self._settings.http_port:
                    server = await serve_probes(port, self._why_not_ready, self._metrics)
                    stack.callback(server.close)
                clean = await self._work(tasks)
        except ExceptionGroup as group:
            error: BaseException = group
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if isinstance(error, StartupError | BrokerUnsupported):
                raise StartupError(str(error)) from None
            raise
        if self._pool.failure:
            raise self._pool.failure
        return clean

    async def _work(self, tasks: asyncio.TaskGroup) -> bool:
        pool, settings = self._pool, self._settings
        starting = tasks.create_task(self._announce_starting())
        await self._until(lambda: pool.manifest or pool.failure or self._stopping)
        layout = await self._find_layout(pool.manifest, tasks) if pool.manifest else None
        starting.cancel()
        if pool.manifest is None or layout is None or pool.failure or self._stopping:
            await pool.close()
            return True

        service = self._service = pool.listener = Service(settings, pool.manifest, layout, pool)
        working, table = tasks.create_task(service.run()), service.table
        await self._until(lambda: pool.failure or self._stopping)
        self.stop()
        drain_ends_at = time.monotonic() + settings.drain_timeout
        await self._until(
            lambda: table.is_finished or self._hurrying or pool.is_beyond_repair,
            settings.drain_timeout,
        )
        await pool.close()
        if not table.is_finished:
            log.warning("handing back %d unfinished steps", len(table.entries))
        table.hand_back_all(time.monotonic())
        service.lease_loop.wake()
        # If Redis is away, leaving would have finished steps run again.
        await self._until(
            lambda: not table.leases.held or self._hurrying, drain_ends_at - time.monotonic()
        )
        patience = min(settings.lease_duration, _LAST_DELIVERY)
        await self._until(lambda: service.lease_loop.is_quiet, patience)
        if left := len(table.leases.held):
            server = settings.servers.product
            log.error("%s did not take back %d jobs, so they will run again", server, left)
        working.cancel()
        return not left

    async def _find_layout(self, manifest: Manifest, tasks: asyncio.TaskGroup) -> Layout | None:
        """None if the worker has to stop first."""
        finding = tasks.create_task(layout_to_serve(self._settings, manifest))
        finding.add_done_callback(lambda _: self._changed.set())
        await self._until(lambda: finding.done() or self._pool.failure or self._stopping)
        return None if finding.cancel() else finding.result()

    async def _announce_starting(self) -> None:
        settings = self._settings
        if names := settings.steps or settings.workflows:  # else only the app knows its queues
            layout = layout_of(settings.address({}))
            presence = Backend(settings.servers, layout).presence(settings.lease_options)
            await announce_starting(presence, layout.tokens(min(names))[0])

    async def _until(self, condition: Callable[[], object], timeout: float = math.inf) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout
        while not condition() and loop.time() < deadline:
            self._changed.clear()
            # A drain's end is polled for, which keeps the path of every step free of it.
            with suppress(TimeoutError):
                async with asyncio.timeout(0.02 if self._stopping else None):
                    await self._changed.wait()

    def _on_pool_change(self) -> None:
        self._changed.set()
        if self._service:
            self._service.schedule(time.monotonic())

    def _why_not_ready(self) -> str | None:
        if self._stopping:
            return "draining"
        if not self._pool.is_serving:
            return "the app is starting"
        is_connected = self._service and self._service.lease_loop.connected
        return None if is_connected else f"not connected to {self._settings.servers.product}"

    def _metrics(self) -> bytes:
        from durable_pools.supervisor.metrics import Metrics  # slow to import

        if (service := self._service) is None:
            return Metrics().render()
        return Metrics(
            names=dict.fromkeys(service.table.names.values()),
            ready=self._why_not_ready() is None,
            limit=service.load.limit,
            runner_crashes=service.crashes,
            leases_lost=service.table.leases.lost,
        ).render()
