"""One term of leadership: makes the two controllers, and routes each change to the right one."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import Any

from durable_operator.api.crds import BROKER, POOL
from durable_operator.cluster.cache import Cache, HasMeta
from durable_operator.cluster.children import Children
from durable_operator.cluster.client import Api
from durable_operator.cluster.secrets import BrokerSecrets
from durable_operator.controllers.broker import BrokerController
from durable_operator.controllers.candidate_writes import CandidateWrites
from durable_operator.controllers.directory import BrokerDirectory
from durable_operator.controllers.pool import PoolController
from durable_operator.controllers.pool_admission import Admissions
from durable_operator.controllers.pool_logins import Logins
from durable_operator.controllers.pool_writes import PoolWrites
from durable_operator.controllers.reporter import StatusReporter
from durable_operator.controllers.rollback_logs import RollbackLogs
from durable_operator.controllers.scheduling import Scheduler
from durable_operator.controllers.writer import Writer
from durable_operator.metrics import OperatorMetrics
from durable_operator.model.identity import Installation
from durable_operator.model.objects import Key
from durable_operator.pools.reservations import QueueReservations
from durable_operator.stores.store import Store, StoreFactory, StoreSettings
from durable_operator.stores.wanted_users import WantedUsers

log = logging.getLogger(__name__)


class Manager:
    """Nothing is carried from one term to the next but what the cluster and the stores hold."""

    def __init__(
        self,
        api: Api,
        installation: Installation,
        cache: Cache,
        secrets: BrokerSecrets,
        metrics: OperatorMetrics,
        make_store: StoreFactory,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._cache = cache
        self._secrets = secrets
        self._metrics = metrics
        self._make_store = make_store
        self._tasks = asyncio.TaskGroup()
        self._scheduler = scheduler = Scheduler(cache, metrics)
        self._writer = writer = Writer(metrics.errors.labels("api").inc)
        self._wanted_users = wanted_users = WantedUsers()
        directory = BrokerDirectory(cache)
        children = Children(api, cache, installation)
        self._brokers = BrokerController(
            installation=installation,
            cache=cache,
            secrets=secrets,
            directory=directory,
            wanted_users=wanted_users,
            start_store=self._start_store,
            scheduler=scheduler,
            children=children,
            writer=writer,
            reporter=StatusReporter(BROKER.kind, cache.brokers, api, writer, clock),
            clock=clock,
        )
        self.pools = PoolController(
            installation=installation,
            cache=cache,
            directory=directory,
            admissions=Admissions(installation, directory, QueueReservations(scheduler.reconcile)),
            logins=Logins(installation, directory, wanted_users),
            scheduler=scheduler,
            children=children,
            writes=PoolWrites(children, writer, scheduler, clock),
            candidates=CandidateWrites(
                children, RollbackLogs(api, children, writer), writer, scheduler, clock
            ),
            reporter=StatusReporter(POOL.kind, cache.pools, api, writer, clock),
            clock=clock,
        )

    async def run(self) -> None:
        """Until cancelled."""
        with ExitStack() as stack:
            self._listen(stack)
            self._metrics.plans = self.pools.plans
            stack.callback(setattr, self._metrics, "plans", {})
            self._metrics.brokers = self._brokers.statuses
            stack.callback(setattr, self._metrics, "brokers", {})
            self._take_over()
            async with self._tasks:
                self._tasks.create_task(self._writer.run())
                await self._scheduler.run(lambda key: self._controller_of(key).reconcile(key))

    def health_changed(self, broker: str) -> None:
        self._scheduler.reconcile([Key("", broker)])

    def pools_changed(self, pools: Collection[Key]) -> None:
        self.pools.reconcile_soon(pools)

    def _controller_of(self, key: Key) -> PoolController | BrokerController:
        return self.pools if key.namespace else self._brokers

    def _take_over(self) -> None:
        objects = [*self._cache.brokers.items.values(), *self._cache.pools.items.values()]
        keys = [each.meta.key for each in sorted(objects, key=lambda each: each.meta.seniority)]
        keys += self._cache.pods_by_pool.groups.keys() - keys  # of pools that have been deleted
        self._wanted_users.suspend(keys)
        for key in keys:
            try:
                self._controller_of(key).take_over(key)
            except Exception:  # its own reconcile will report whatever is wrong with it
                log.exception("what an earlier leader did for %s cannot be read", key)
            self._scheduler.reconcile([key])

    def _start_store(self, settings: StoreSettings) -> tuple[Store, asyncio.Task[None]]:
        store = self._make_store(settings, self, self._wanted_users)
        return store, self._tasks.create_task(store.run())

    def _listen(self, stack: ExitStack) -> None:
        cache = self._cache
        routes: list[tuple[list[Any], Callable[..., None]]] = [
            (cache.pools.listeners, self._object_changed),
            (cache.pools.listeners, self._brokers.pool_changed),
            (cache.brokers.listeners, self._object_changed),
            (cache.deployments.listeners, self._child_changed),
            (cache.secrets.listeners, self._child_changed),
            (cache.pods.listeners, self._child_changed),
            (cache.nodes.listeners, self._node_changed),
            (cache.namespaces.listeners, self._reconcile_brokers),
            (self._secrets.listeners, self._reconcile_brokers),
        ]
        for listeners, listener in routes:
            listeners.append(listener)
            stack.callback(listeners.remove, listener)

    def _object_changed(self, old: HasMeta | None, new: HasMeta | None) -> None:
        for each in filter(None, (old, new)):
            self._scheduler.reconcile_edited(each.meta.key)

    def _child_changed(self, old: HasMeta | None, new: HasMeta | None) -> None:
        for meta in (each.meta for each in (old, new) if each):
            if meta.pool:
                self._scheduler.reconcile([meta.pool])
            else:  # perhaps an engine's Secret
                brokers = self._cache.brokers.items.values()
                self._scheduler.reconcile(b.meta.key for b in brokers if b.meta.uid == meta.owner)

    def _node_changed(self, old: HasMeta | None, new: HasMeta | None) -> None:
        for each in filter(None, (old, new)):
            pods = self._cache.pods_by_node.of(each.meta.key.name)
            self._scheduler.reconcile(pod.meta.pool for pod in pods if pod.meta.pool)

    def _reconcile_brokers(self, *_: object) -> None:
        self._scheduler.reconcile(self._cache.brokers.items)
