"""A worker's life: start the runners, work, drain, and stop."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from durable_pools.errors import StartupError
from durable_pools.queues.errors import BrokerUnsupported
from durable_pools.queues.layout import Layout
from durable_pools.queues.layouts import layout_of
from durable_pools.settings import Settings
from durable_pools.supervisor.heartbeats import announce_starting
from durable_pools.supervisor.held_steps import held_steps
from durable_pools.supervisor.host import Host
from durable_pools.supervisor.probes import serve_probes
from durable_pools.supervisor.routes import layout_to_serve
from durable_pools.supervisor.runner_pool import RunnerPool
from durable_pools.supervisor.service import Service
from durable_pools.wire.runs import LiveStep

log = logging.getLogger(__name__)

# How long to wait for the store to take the last settlements, after a drain's time is up. A pod's
# grace period allows for it.
_LAST_DELIVERY_SECONDS = 30


class Supervisor:
    def __init__(self, settings: Settings, host: Host) -> None:
        self._settings = settings
        self._host = host
        self._changed = asyncio.Event()
        self._stopping = self._hurrying = False
        self._service: Service | None = None
        self.served: tuple[Layout, list[str]] | None = None  # with the names, once they are known

    def stop(self, hurry: bool = False) -> None:
        """Begin to drain. With `hurry`, running steps are handed back at once."""
        self._stopping = True
        self._hurrying |= hurry
        if self._service and not self._service.table.draining:
            self._service.drain()
            log.info("draining: %d steps in flight", len(self._service.table.states.in_flight))
        self._changed.set()

    def interrupt(self) -> None:
        """The first Ctrl-C begins a drain, and the second hands the running steps back."""
        self.stop(hurry=self._stopping)

    def held_steps(self, run_id: str) -> list[LiveStep]:
        service = self._service
        return list(held_steps(service.table, run_id, time.monotonic())) if service else []

    async def run(self) -> bool:
        """Returns whether every job that it held was settled or handed back."""
        try:
            async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
                self._pool = RunnerPool(
                    self._host.launch, self._settings, self._on_pool_change, tasks
                )
                self._pool.start_missing()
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
        pool = self._pool
        settings = self._settings
        starting = tasks.create_task(self._announce_starting())
        await self._until(lambda: pool.manifest or pool.failure or self._stopping)
        starting.cancel()
        if pool.manifest is None or pool.failure or self._stopping:
            await pool.close()
            return True

        layout = layout_to_serve(settings, pool.manifest)
        service = Service(settings, pool.manifest, layout, pool, self._host)
        self._service = pool.listener = service
        self.served = layout, [each.name for each in service.table.names.values()]
        working = tasks.create_task(service.run())
        table = service.table
        await self._until(lambda: pool.failure or self._stopping)
        self.stop()
        drain_ends_at = time.monotonic() + settings.drain_timeout
        await self._until(
            lambda: table.is_finished or self._hurrying or pool.cannot_continue,
            settings.drain_timeout,
        )
        await pool.close()
        if not table.is_finished:
            log.warning("handing back %d unfinished steps", len(table.states.in_flight))
        service.hand_back_all()
        # If the store is away, wait for it. Steps whose results are not delivered would run again.
        await self._until(
            lambda: not table.leases.held or self._hurrying, drain_ends_at - time.monotonic()
        )
        timeout = min(settings.lease_duration, _LAST_DELIVERY_SECONDS)
        await self._until(lambda: service.lease_loop.is_quiet, timeout)
        if left := len(table.leases.held):
            server = settings.servers.product
            log.error("%s did not take back %d jobs, so they will run again", server, left)
        working.cancel()
        return not left

    async def _announce_starting(self) -> None:
        settings = self._settings
        if names := settings.steps or settings.workflows:  # else only the app knows its queues
            layout = layout_of(settings.address({}))
            presence = self._host.backend(settings.servers, layout).presence(settings.lease_options)
            await announce_starting(presence, layout.groups(min(names))[0])

    async def _until(self, condition: Callable[[], object], timeout: float = math.inf) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout
        while not condition() and loop.time() < deadline:
            self._changed.clear()
            # The end of a drain is found by polling, so that no step has to signal it.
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
            concurrency=service.load.concurrency,
            runner_crashes=service.trouble.crashes,
            leases_lost=service.table.leases.lost,
        ).render()
