"""Reconciles one broker: its store, its grants, its engines' users and Secrets, and its status."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from durable_operator.api.broker import EngineLogin
from durable_operator.brokers.connection import (
    control_plane_endpoint,
    operator_endpoint,
    secrets_named,
)
from durable_operator.brokers.databases import Placement
from durable_operator.brokers.grants import Undecided, recorded_footprint
from durable_operator.brokers.keyspace import Footprint
from durable_operator.brokers.plan import BrokerPlan, BrokerSnapshot, plan
from durable_operator.brokers.resolved import ResolvedBroker
from durable_operator.brokers.status import Health
from durable_operator.cluster.cache import Cache, HasMeta
from durable_operator.cluster.children import Children, NameTaken
from durable_operator.cluster.client import ApiError
from durable_operator.cluster.secrets import BrokerSecrets
from durable_operator.controllers.directory import BrokerDirectory
from durable_operator.controllers.reporter import StatusReporter
from durable_operator.controllers.scheduling import Scheduler
from durable_operator.controllers.writer import Urgency, Writer
from durable_operator.model.identity import Installation
from durable_operator.model.objects import DurableBroker, Json, Key, Pool, Unreadable
from durable_operator.model.problems import Problem, internal_error, not_ready
from durable_operator.reasons import Reason
from durable_operator.stores.store import Store, StoreSettings
from durable_operator.stores.wanted_users import WantedUsers

_OTHER_BROKER_POLL_SECONDS = 0.5  # while waiting for another broker's server to answer
_SECRET_RETRY_SECONDS = 10


@dataclass(kw_only=True)
class _Entry:
    """What the controller keeps about one broker between reconciles."""

    uid: str
    footprint: Footprint | None = None
    store_task: asyncio.Task[None] | None = None
    health: Health | None = None  # as its pools last knew it. None until it has been looked at.
    plan: BrokerPlan | None = None
    engine_logins: Sequence[EngineLogin] | None = None  # the status may not have them yet
    placements: Mapping[str, Placement] | None = None  # likewise
    secret_problems: dict[Key, Problem] = field(default_factory=dict)


@dataclass(kw_only=True)
class BrokerController:
    installation: Installation
    cache: Cache
    secrets: BrokerSecrets
    directory: BrokerDirectory
    wanted_users: WantedUsers
    start_store: Callable[[StoreSettings], tuple[Store, asyncio.Task[None]]]
    scheduler: Scheduler
    children: Children
    writer: Writer
    reporter: StatusReporter
    clock: Callable[[], float]
    statuses: dict[str, Json] = field(default_factory=dict)  # the newest of each, for the metrics
    _entries: dict[str, _Entry] = field(default_factory=dict)

    def take_over(self, key: Key) -> None:
        """Called for every broker before any is reconciled, so that none takes another's keys."""
        broker = self.cache.brokers.items[key]
        entry = self._entries[key.name] = _Entry(uid=broker.meta.uid)
        if isinstance(broker, DurableBroker):
            entry.footprint = recorded_footprint(broker, self.cache.namespaces.items.values())

    def pool_changed(self, old: HasMeta | None, new: HasMeta | None) -> None:
        """A namespace's rights depend on its pools' partitions."""
        if (before := _partition_of(old)) != (after := _partition_of(new)):
            self.scheduler.reconcile({Key("", used[0]) for used in (before, after) if used})

    def reconcile(self, key: Key) -> None:
        broker = self.cache.brokers.items.get(key)
        name = key.name
        uid = broker.meta.uid if broker and broker.meta.deleted is None else None
        if name in self._entries and self._entries[name].uid != uid:
            self._remove(key)
        if broker is None or uid is None:
            self.scheduler.reconcile(self.directory.dependents(name))
            return
        entry = self._entries.setdefault(name, _Entry(uid=uid))
        if isinstance(broker, Unreadable):
            self._stop_store(name, entry)
            self._report_failure(broker, entry, broker.problem)
            return
        try:
            self._reconcile(broker, entry)
        except Exception as error:
            self._report_failure(broker, entry, internal_error(error))
            raise

    def _reconcile(self, broker: DurableBroker, entry: _Entry) -> None:
        if (snapshot := self._snapshot(broker, entry)) is None:
            return  # It is reconciled again when its Secrets, or its server, have been looked at.
        planned = plan(snapshot, self.installation)
        if self._should_wait_for_others(broker.name, planned):
            self.scheduler.reconcile_after(broker.meta.key, _OTHER_BROKER_POLL_SECONDS)
            return
        entry.plan = planned
        entry.engine_logins = planned.engine_logins
        entry.placements = planned.placements if broker.spec.redis else None
        if store := self.directory.stores.get(broker.name):
            store.occupy(planned.occupancy)
        if planned.footprint != entry.footprint:
            entry.footprint = planned.footprint
            self._reconcile_others(broker.name)
        self._publish(planned.resolved, entry.health != snapshot.health.for_pools)
        entry.health = snapshot.health.for_pools
        self.wanted_users.decide(broker.meta.key, planned.users)
        self._submit_secrets(broker, entry, planned)
        self.statuses[broker.name] = planned.status
        self.reporter.report(broker.meta, planned.status, planned.events)

    def _snapshot(self, broker: DurableBroker, entry: _Entry) -> BrokerSnapshot | None:
        if not self.secrets.has_looked_for(secrets_named(broker.spec)):
            return None
        name = broker.name
        endpoint = operator_endpoint(broker.spec, self.secrets.data)
        health: Health | None = Health()
        if isinstance(endpoint, Problem):
            self._stop_store(name, entry)
        else:
            prefix = self.installation.user_prefix(name) if broker.spec.isolation == "ACL" else None
            settings = StoreSettings(
                broker=name,
                endpoint=endpoint,
                transport=broker.spec.transport,
                user_prefix=prefix,
                control_plane=control_plane_endpoint(broker.spec, self.secrets.data),
            )
            health = self._store_with(settings, entry).health
        if health is None:
            return None
        others = (each.footprint for other, each in self._entries.items() if other != name)
        return BrokerSnapshot(
            now=self.clock(),
            broker=broker,
            endpoint=endpoint,
            health=health,
            namespaces=self.cache.namespaces.items,
            secrets=self.secrets.data,
            footprint=entry.footprint,
            other_footprints=[footprint for footprint in others if footprint],
            secret_problems=entry.secret_problems,
            operator_namespace=self.secrets.namespace,
            partitions=self._partitions(name),
            engine_logins=entry.engine_logins,
            placements=entry.placements,
            engine_secrets=self.cache.secrets.items,
        )

    def _partitions(self, broker: str) -> dict[str, set[tuple[str, str]]]:
        found = defaultdict(set)
        for key, pool in self.cache.pools.items.items():
            if (used := _partition_of(pool)) and used[0] == broker:
                found[used[1]].add((key.namespace, used[2]))
        return found

    def _should_wait_for_others(self, name: str, planned: BrokerPlan) -> bool:
        """A namespace is not reported undecided only because another server answers more slowly."""
        verdicts = planned.resolved.verdicts.values()
        return (
            name not in self.directory.resolved
            and any(isinstance(verdict, Undecided) for verdict in verdicts)
            and any(store.health is None for store in self.directory.stores.values())
        )

    def _store_with(self, settings: StoreSettings, entry: _Entry) -> Store:
        name = settings.broker
        stores = self.directory.stores
        if name not in stores or stores[name].settings != settings:
            self._stop_store(name, entry)
            # It may be another server, so no user is written until its grants have been checked.
            self.directory.resolved.pop(name, None)
            self.wanted_users.suspend([Key("", name), *self.directory.dependents(name)])
            stores[name], entry.store_task = self.start_store(settings)
        return stores[name]

    def _stop_store(self, name: str, entry: _Entry) -> None:
        if entry.store_task:
            entry.store_task.cancel()
            entry.store_task = entry.health = None
            del self.directory.stores[name]

    def _publish(self, resolved: ResolvedBroker, health_changed: bool) -> None:
        """Gives pools the broker's new grants, and reconciles only the pools that they affect."""
        name = resolved.name
        before = self.directory.resolved.get(name)
        self.directory.resolved[name] = resolved
        if before is None or before.problem != resolved.problem or health_changed:
            self.scheduler.reconcile(self.directory.dependents(name))
        else:
            self.scheduler.reconcile(self.directory.dependents(name, resolved.differences(before)))

    def _report_failure(
        self, broker: DurableBroker | Unreadable, entry: _Entry, problem: Problem
    ) -> None:
        """Its pools, users and Secrets are left as they are, and it keeps the keys that it had."""
        meta = broker.meta
        entry.plan = None
        self._publish(ResolvedBroker.unusable(meta.key.name, problem), health_changed=False)
        status, events = not_ready(broker.status, meta.generation, problem, self.clock())
        self.statuses[meta.key.name] = status
        self.reporter.report(meta, status, events)

    def _remove(self, key: Key) -> None:
        """Its users stay on the server, since the server's address has gone with the spec."""
        entry = self._entries.pop(key.name)
        entry.plan = None
        self._stop_store(key.name, entry)
        self.directory.resolved.pop(key.name, None)
        self.wanted_users.decide(key, {})
        self.statuses.pop(key.name, None)
        self.reporter.forget(key)
        self._reconcile_others(key.name)

    def _reconcile_others(self, name: str) -> None:
        self.scheduler.reconcile([Key("", other) for other in self._entries if other != name])

    def _submit_secrets(self, broker: DurableBroker, entry: _Entry, planned: BrokerPlan) -> None:
        stale = [
            key
            for key, manifest in planned.secrets.items()
            if not self.children.has_secret(manifest)
            and self.cache.namespaces.items[Key("", key.namespace)].meta.deleted is None
        ]
        entry.secret_problems = {k: p for k, p in entry.secret_problems.items() if k in stale}
        made: Collection[Key] = self.cache.secrets_by_owner.groups.get(entry.uid, ())
        if not planned.keeps_other_secrets:
            stale += (key for key in made if key not in planned.secrets)
        for key in stale:
            write = partial(self._write_secret, broker.meta.key, entry, key)
            delay = _SECRET_RETRY_SECONDS if key in entry.secret_problems else 0
            self.writer.submit(f"Secret {key} of {broker.name}", Urgency.CHILDREN, write, delay)

    async def _write_secret(self, broker: Key, entry: _Entry, key: Key) -> None:
        """Makes or removes it, whichever the newest plan has."""
        if entry.plan is None:
            return
        if key not in entry.plan.secrets:
            live = self.cache.secrets.items.get(key)
            if live and live.meta.owner == entry.uid and not entry.plan.keeps_other_secrets:
                await self.children.delete(self.cache.secrets, live.meta)
            return
        try:
            await self.children.write_secret(entry.plan.secrets[key])
        except (NameTaken, ApiError) as error:
            if isinstance(error, ApiError) and error.transient:
                raise
            message = f"{str(error).rstrip('.')}. Fix that, or name another engineSecret."
            entry.secret_problems[key] = Problem(
                reason=Reason.ENGINE_SECRET_NOT_MADE, message=message
            )
        else:
            entry.secret_problems.pop(key, None)
        self.scheduler.reconcile([broker])


def _partition_of(pool: object) -> tuple[str, str, str] | None:
    """The broker, the engine namespace and the partition of a pool that has one."""
    if not (isinstance(pool, Pool) and pool.spec.partition):
        return None
    return pool.spec.broker, pool.spec.namespace, pool.spec.partition
