"""Reconciles one pool: its admission, its logins, its size, its children and its status."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from durable_operator.cluster.cache import Cache
from durable_operator.cluster.children import Children
from durable_operator.controllers.candidate_writes import CandidateWrites
from durable_operator.controllers.directory import BrokerDirectory
from durable_operator.controllers.pool_admission import Admissions, Outcome, use_of
from durable_operator.controllers.pool_logins import Logins
from durable_operator.controllers.pool_writes import PoolWrites
from durable_operator.controllers.reporter import Reporter
from durable_operator.controllers.scheduling import Scheduler
from durable_operator.controllers.traffic import Traffic
from durable_operator.model.identity import Access, Installation
from durable_operator.model.objects import Key, Pool, Unreadable
from durable_operator.model.problems import Problem, internal_error, not_ready
from durable_operator.pools import release
from durable_operator.pools.admission import Admitted, Held, Refused
from durable_operator.pools.plan import Plan, PoolState, Snapshot, first_watch, plan
from durable_operator.pools.rollout.candidate import Candidate
from durable_operator.pools.rollout.phases import RolloutState
from durable_operator.stores.store import Store

_RESYNC = 600  # seconds after which a pool is reconciled though nothing is known to have changed

# A pool has fewer reasons than its broker has.
_POOL_REASONS = {
    "AclRefused": "BrokerAuthFailed",
    "GrantMissing": "BrokerAuthFailed",
    "BrokerUnsupported": "BrokerUnreachable",
    "TableMissing": "BrokerUnreachable",
}


@dataclass
class PoolController:
    installation: Installation
    cache: Cache
    directory: BrokerDirectory
    admissions: Admissions
    logins: Logins
    scheduler: Scheduler
    children: Children
    writes: PoolWrites
    candidates: CandidateWrites
    reporter: Reporter
    clock: Callable[[], float]
    traffic: Traffic = field(default_factory=Traffic)
    plans: dict[Key, Plan] = field(default_factory=dict)  # the newest of each pool
    _stores: dict[Key, Store] = field(default_factory=dict)  # that is reading for each pool

    def take_over(self, key: Key) -> None:
        """Called, oldest first, for every pool and every pod's pool before any is reconciled."""
        self.logins.take_over(key)
        if pool := self._live(key):
            self.admissions.take_over(key, self._serving(pool))

    def is_asleep(self, key: Key) -> bool:
        return key in self.plans and not self.plans[key].replicas

    def reconcile(self, key: Key) -> None:
        pool = self._live(key)
        if key in self.plans and (pool is None or pool.meta.uid != self.plans[key].meta.uid):
            self._forget(key)
        if pool is None:
            self.admissions.forget(key)
            self._watch_with(key, None)
            self._update_logins(key, None, None)
            self._depend(key, None, None)
            return
        try:
            self._reconcile(pool)
        except Exception as error:
            self._give_up(pool, internal_error(error))
            raise

    def _reconcile(self, pool: Pool | Unreadable) -> None:
        key, serving = pool.meta.key, self._serving(pool)
        self._depend(key, pool, serving)
        self.writes.withhold(key)
        self.candidates.withhold(key)
        refusal_of, stable = partial(self.writes.problem, key), self._stable_release(pool)
        outcome = self.admissions.decide(pool, serving, refusal_of, stable)
        if outcome is None:
            return  # It is reconciled again when its broker has been looked at.
        admission = outcome.admission
        self._update_logins(key, pool, outcome)
        self._depend(key, pool, serving)

        access = admission.access if isinstance(admission, Admitted) else None
        store = self.directory.stores[access.broker] if access else None
        self._watch_with(key, store)
        snapshot = self._snapshot(pool, outcome, store)
        if access and store and not (store.health and store.health.problem):
            needed = first_watch(snapshot, access)
            if not needed.is_answered_by(snapshot.observation):
                store.watch(key, needed)
                return  # It is reconciled again when its queues have been read.

        planned = self.plans[key] = plan(snapshot)
        if store:
            store.watch(key, planned.watch)
            store.direct(key, planned.direction)
            if planned.dead:
                store.requeue(key, planned.dead)
        if planned.signals and planned.signals.queues:
            self.traffic.record(key, planned.signals.queues, snapshot.now)
        self.writes.submit(planned, outcome.wanted)
        self.candidates.submit(planned)
        self.reporter.report(pool.meta, planned.status, planned.events)
        self.scheduler.reconcile_after(key, min(planned.again_at - snapshot.now, _RESYNC))
        if stable is not None and self._stable_release(pool) is None:
            self.scheduler.reconcile([key])  # to admit the release that has just been promoted

    def _stable_release(self, pool: Pool | Unreadable) -> str | None:
        """The release that the pool must keep to, until the one in its spec has been promoted."""
        if isinstance(pool, Unreadable) or pool.spec.rollout.strategy == "Rolling":
            return None
        past = self.plans.get(pool.meta.key)
        rollout = past.state.rollout if past else RolloutState.from_status(pool.status)
        if rollout.phase_of(release.revision(pool.spec)) in ("Promoting", "Complete"):
            return None
        return self.children.signed_release(pool.meta)

    def _snapshot(self, pool: Pool | Unreadable, outcome: Outcome, store: Store | None) -> Snapshot:
        key, now, admission, guard = pool.meta.key, self.clock(), outcome.admission, outcome.guard
        problem, is_provisioned = None, False
        if store and isinstance(admission, Admitted):
            user = admission.access.user
            is_provisioned = self.writes.is_written(admission) and store.has_user(user)
            problem = (store.health and store.health.problem) or store.user_problem(user)
        return Snapshot(
            now,
            pool,
            admission,
            self.plans[key].state if key in self.plans else PoolState.fresh(pool.status, now),
            self.children.deployment_of(pool.meta),
            self.cache.pods_by_pool.of(key),
            store.observation(key) if store else None,
            problem and Problem(_POOL_REASONS.get(problem.reason, problem.reason), problem.message),
            is_provisioned,
            self.candidates.as_found(pool.meta, guard) if isinstance(guard, Candidate) else guard,
        )

    def _live(self, key: Key) -> Pool | Unreadable | None:
        pool = self.cache.pools.items.get(key)
        return pool if pool and pool.meta.deleted is None else None

    def _serving(self, pool: Pool | Unreadable) -> Access | None:
        """The access of the pool's Deployment, which lags behind a spec that cannot be applied."""
        access = self.installation.verify(self.children.signed_access(pool.meta), pool.meta.key)
        return access if access and access.pool_uid == pool.meta.uid else None

    def _update_logins(
        self, key: Key, pool: Pool | Unreadable | None, outcome: Outcome | None
    ) -> None:
        admission, guard = (outcome.admission, outcome.guard) if outcome else (None, None)
        pods = (pod for pod in self.cache.pods_by_pool.of(key) if not pod.finished)
        carriers = [(pod.meta.uid, pod.signed_access) for pod in pods]
        if pool and isinstance(admission, Held):  # Its Deployment may yet have to replace a pod.
            carriers.append((pool.meta.uid, self.children.signed_access(pool.meta)))
        uid = pool.meta.uid if pool and not isinstance(admission, Refused) else None
        admitted = [
            each.access for each in (admission, guard) if isinstance(each, Admitted | Candidate)
        ]
        now, past = self.clock(), self.plans.get(key)
        is_awake = past is not None and bool(past.replicas or past.candidate_replicas)
        lapses_at = self.logins.update(key, uid, admitted, carriers, is_awake, now)
        if lapses_at is not None:
            self.scheduler.reconcile_after(key, max(lapses_at - now, 0.5))

    def _depend(self, key: Key, pool: Pool | Unreadable | None, serving: Access | None) -> None:
        uses = {use_of(access) for access in (*self.logins.of(key), serving) if access}
        if isinstance(pool, Pool):
            uses.add((pool.spec.broker, pool.spec.namespace))
        self.directory.depend(key, frozenset(uses))

    def _watch_with(self, key: Key, store: Store | None) -> None:
        """Stops any other store reading for the pool."""
        before = self._stores.pop(key, None)
        if before and before is not store:
            before.watch(key, None)
            before.direct(key, None)
        if store:
            self._stores[key] = store

    def _give_up(self, pool: Pool | Unreadable, problem: Problem) -> None:
        """What is running is left as it is. Little is worked out here, so little can fail again."""
        meta, now = pool.meta, self.clock()
        status, events = not_ready(pool.status, meta.generation, problem, now)
        status["reason"] = problem.reason
        live = self.children.deployment_of(meta)
        state = PoolState.fresh({}, now)
        with suppress(ValueError):  # or a release that was rolled back would be tried again
            state = replace(state, rollout=RolloutState.from_status(pool.status))
        self.plans[meta.key] = Plan(
            meta, Held(problem), live.replicas if live else 0, status, state
        )
        self.writes.withhold(meta.key)
        self.candidates.withhold(meta.key)
        self.reporter.report(meta, status, events)

    def _forget(self, key: Key) -> None:
        del self.plans[key]
        self._watch_with(key, None)
        self.writes.forget(key)
        self.candidates.forget(key)
        self.reporter.forget(key)
        self.traffic.forget(key)
