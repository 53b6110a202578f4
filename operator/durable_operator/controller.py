"""The leader's one loop: take a snapshot of each pool that has changed, plan, and act."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from durable_operator.api.crds import POOL
from durable_operator.broker.monitor import Monitor
from durable_operator.cluster.cache import Cache
from durable_operator.cluster.children import Children
from durable_operator.cluster.client import Api
from durable_operator.cluster.reporter import Reporter
from durable_operator.cluster.vault import Vault
from durable_operator.cluster.work import WRITERS, Urgency, Work
from durable_operator.metrics import Metrics
from durable_operator.plan.admission import Admission, Admitted
from durable_operator.plan.identity import Installation
from durable_operator.plan.objects import Key, Pool
from durable_operator.plan.pool import Plan, Recollection, Snapshot, first_watch, plan
from durable_operator.plan.problems import Problem
from durable_operator.sites import Sites, Tools

log = logging.getLogger(__name__)

# Seconds.
_TICK = 1
_REFRESH = 10  # grants and users also change with time alone
_SLICE = 0.02  # of planning, after which reads and writes get a turn

_CROWD = 50  # scale writes in the queue, beyond which only wakings are planned


async def lead(
    api: Api,
    installation: Installation,
    cache: Cache,
    vault: Vault,
    metrics: Metrics,
    may_write: Callable[[], bool],
) -> None:
    """Runs until cancelled. Nothing is carried from one term to the next."""
    api = api.fenced(may_write)
    work = Work(metrics.errors.labels("api").inc)
    async with asyncio.TaskGroup() as tasks:
        for _ in range(WRITERS):
            tasks.create_task(work.run())
        children, reporter = Children(api, cache), Reporter(api, work)
        tools = Tools(installation, cache, vault, work, children, reporter, tasks, may_write)
        try:
            await _Controller(tools, metrics).run()
        finally:
            metrics.plans = {}


class _Controller:
    def __init__(self, tools: Tools, metrics: Metrics) -> None:
        self._tools = tools
        self._metrics = metrics
        self._sites = Sites(tools)
        self._plans: dict[Key, Plan] = {}
        self._monitor_of: dict[Key, Monitor] = {}
        self._unsettled: set[Key] = set()  # to be looked at again at the next tick
        metrics.plans = self._plans

    async def run(self) -> NoReturn:
        cache = self._tools.cache
        tick_at = refresh_at = earliest_refresh = 0.0
        while True:
            began = time.monotonic()
            if began >= tick_at:
                tick_at = began + _TICK
                cache.dirty |= self._unsettled
                cache.restructured |= began >= refresh_at or not self._sites.settled
            if self._tools.work.pending(Urgency.SCALE) > _CROWD:
                earliest_refresh = max(earliest_refresh, min(refresh_at, began + _TICK))
            if cache.restructured and began >= earliest_refresh:
                cache.restructured = False
                self._sites.refresh(time.time())
                # It takes longer with more pools, and may have a fifth of the time at most.
                earliest_refresh = began + 5 * (time.monotonic() - began)
                refresh_at = began + _REFRESH
            cache.changed.clear()
            await self._plan_dirty()
            self._metrics.ticked(time.monotonic() - began)
            wake_at = min(tick_at, earliest_refresh) if cache.restructured else tick_at
            await asyncio.sleep(0)  # waiting for an event that is already set gives nobody a turn
            with suppress(TimeoutError):
                async with asyncio.timeout(max(wake_at - time.monotonic(), 0.001)):
                    await cache.changed.wait()

    async def _plan_dirty(self) -> None:
        cache = self._tools.cache
        dirty, cache.dirty = cache.dirty, set()
        if self._tools.work.pending(Urgency.SCALE) > _CROWD:
            awake = {key for key in dirty if key in self._plans and self._plans[key].replicas}
            dirty -= awake
            self._unsettled |= awake
        pause_at = time.monotonic() + _SLICE
        for key in dirty:
            self._unsettled.discard(key)
            try:
                if not self._visit(key):
                    self._unsettled.add(key)
            except Exception:  # a fault that one pool brings out must not stop the others
                log.exception("pool %s cannot be planned", key)
                self._metrics.errors.labels("plan").inc()
            if time.monotonic() > pause_at:
                await asyncio.sleep(0)
                pause_at = time.monotonic() + _SLICE

    def _visit(self, key: Key) -> bool:
        """Returns whether the pool is now as it should be."""
        pool = self._tools.cache.pools.items.get(key)
        if pool is None or pool.meta.deleted is not None:
            self._forget(key)
            return True
        admission = self._sites.admissions.get(key)
        if not self._sites.is_current(pool) or admission is None:
            return False
        monitor = (
            self._sites.monitors.get(pool.spec.broker) if isinstance(admission, Admitted) else None
        )
        if self._monitor_of.get(key) is not monitor:
            self._unwatch(key)
        snapshot = self._snapshot(pool, admission, monitor)
        if monitor and isinstance(admission, Admitted):
            self._monitor_of[key] = monitor
            wanted = first_watch(snapshot, admission.access)
            if snapshot.broker_problem is None and not wanted.is_answered_by(snapshot.observation):
                monitor.readings.watch(key, wanted, at_once=True)
                return True  # the reading will mark it
        return self._act(plan(snapshot), monitor) and snapshot.provisioned

    def _snapshot(self, pool: Pool, admission: Admission, monitor: Monitor | None) -> Snapshot:
        children, key, now = self._tools.children, pool.meta.key, time.time()
        last = self._plans.get(key)
        same_pool = last is not None and last.pool.meta.uid == pool.meta.uid
        provisioned, problem = True, None
        if monitor and isinstance(admission, Admitted):
            provisioned = children.are_in_place(pool.meta, admission)
            provisioned &= monitor.has_user(admission.access.user)
            problem = monitor.problem and _as_pool_problem(monitor.problem)
        return Snapshot(
            now,
            pool,
            admission,
            last.recollection if last and same_pool else Recollection.fresh(pool, now),
            children.deployment(pool.meta),
            list(self._tools.cache.pods_of.get(key, {}).values()),
            monitor.readings.latest.get(key) if monitor else None,
            problem,
            children.problem(key, admission),
            provisioned,
        )

    def _act(self, planned: Plan, monitor: Monitor | None) -> bool:
        tools, meta = self._tools, planned.pool.meta
        self._plans[meta.key] = planned
        if monitor:
            monitor.readings.watch(meta.key, planned.watch)
            if planned.dead:
                monitor.bury(planned)
        scaling = tools.children.must_scale(planned)
        if writing := scaling or tools.children.must_write(planned):
            urgency = Urgency.SCALE if scaling else Urgency.CHILDREN
            tools.work.submit(
                f"the children of {meta.key}", urgency, partial(self._converge, meta.key)
            )
        for event in planned.events:
            tools.reporter.event(POOL.kind, meta, event)
        return tools.reporter.status(tools.cache.pools, meta, planned.status) and not writing

    async def _converge(self, key: Key) -> None:
        if planned := self._plans.get(key):  # the newest, however long this write has queued
            await self._tools.children.converge(planned)

    def _unwatch(self, key: Key) -> None:
        if monitor := self._monitor_of.pop(key, None):
            monitor.readings.watch(key, None)

    def _forget(self, key: Key) -> None:
        self._unwatch(key)
        self._tools.children.forget(key)
        if last := self._plans.pop(key, None):
            self._tools.reporter.forget(last.pool.meta.uid)


def _as_pool_problem(problem: Problem) -> Problem:
    reasons = {"AclRefused": "BrokerAuthFailed", "BrokerUnsupported": "BrokerUnreachable"}
    return Problem(reasons.get(problem.reason, problem.reason), problem.message)
