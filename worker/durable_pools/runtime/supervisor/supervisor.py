"""A worker's life: start the runners, work, drain, and stop."""

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from durable_pools.errors import StartupError
from durable_pools.queues.errors import BrokerUnsupported
from durable_pools.runtime.protocol import Reports
from durable_pools.runtime.supervisor.crew import Crew, RunnerHandle
from durable_pools.runtime.supervisor.probes import serve_probes
from durable_pools.runtime.supervisor.shift import Shift, say_starting
from durable_pools.settings import Settings

log = logging.getLogger(__name__)

# Seconds to wait for Redis to take the last results. A pod's grace period allows for it.
_LAST_DELIVERY = 30


class Supervisor:
    def __init__(self, settings: Settings, launch: Callable[[Reports], RunnerHandle]) -> None:
        self._settings = settings
        self._launch = launch
        self._changed = asyncio.Event()
        self._stopping = self._hurrying = False
        self._shift: Shift | None = None

    def stop(self, hurry: bool = False) -> None:
        """Begin to drain. In a hurry, running steps are handed back without being waited for."""
        self._stopping = True
        self._hurrying |= hurry
        if self._shift and not self._shift.draining:
            self._shift.drain()
            log.info("draining: %d steps in flight", self._shift.capacity.in_flight)
        self._changed.set()

    def interrupt(self) -> None:
        """Ctrl-C: the first drains, and the second hurries."""
        self.stop(hurry=self._stopping)

    async def run(self) -> bool:
        """Returns whether every job that it held was settled or handed back."""
        try:
            async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
                self._crew = Crew(self._launch, self._settings, self._on_crew_change, tasks)
                self._crew.replenish()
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
        if self._crew.failure:
            raise self._crew.failure
        return clean

    async def _work(self, tasks: asyncio.TaskGroup) -> bool:
        crew, settings = self._crew, self._settings
        knows_its_names = settings.steps or settings.workflows
        starting = tasks.create_task(say_starting(settings)) if knows_its_names else None
        await self._until(lambda: crew.manifest or crew.failure or self._stopping)
        if starting:
            starting.cancel()
        if crew.manifest is None or crew.failure or self._stopping:
            await crew.close()
            return True

        shift = self._shift = crew.listener = Shift(settings, crew.manifest, crew)
        working = tasks.create_task(shift.run())
        await self._until(lambda: crew.failure or self._stopping)
        self.stop()
        await self._until(
            lambda: not shift.capacity.in_flight or self._hurrying or crew.is_beyond_repair,
            settings.drain_timeout,
        )
        if left := await crew.close():
            log.warning("handing back %d unfinished steps", len(left))
        for claim in left:
            shift.hand_back(claim)
        patience = min(settings.lease_duration, _LAST_DELIVERY)
        await self._until(lambda: shift.pump.is_quiet, patience)
        if shift.pump.held:
            log.error("Redis did not take back %d jobs, so they will run again", shift.pump.held)
        working.cancel()
        return not shift.pump.held

    async def _until(self, condition: Callable[[], object], timeout: float = math.inf) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout
        while not condition() and loop.time() < deadline:
            self._changed.clear()
            # A drain's end is polled for, which keeps the path of every step free of it.
            with suppress(TimeoutError):
                async with asyncio.timeout(0.02 if self._stopping else None):
                    await self._changed.wait()

    def _on_crew_change(self) -> None:
        self._changed.set()
        if self._shift:
            self._shift.pump.poke()

    def _why_not_ready(self) -> str | None:
        if self._stopping:
            return "draining"
        if self._shift is None or not self._crew.is_serving:
            return "the app is starting"
        return None if self._shift.pump.connected else "not connected to Redis"

    def _metrics(self) -> bytes:
        from durable_pools.runtime.supervisor.metrics import Metrics  # slow to import

        if (shift := self._shift) is None:
            return Metrics().render()
        ready = self._why_not_ready() is None
        return Metrics(
            shift.lanes, ready, shift.capacity.limit, self._crew.crashes, shift.pump.lost
        ).render()
