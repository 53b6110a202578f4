"""Reconciles one pool: its admission, its logins, its size, its children and its status."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from durable_operator.cluster.cache import Cache, wakes_with
from durable_operator.cluster.children import Children
from durable_operator.controllers.candidate_writes import CandidateWrites
from durable_operator.controllers.directory import BrokerDirectory
from durable_operator.controllers.pool_admission import AdmissionResult, Admissions, use_of
from durable_operator.controllers.pool_logins import Logins
from durable_operator.controllers.pool_writes import PoolWrites
from durable_operator.controllers.reporter import StatusReporter
from durable_operator.controllers.scheduling import Scheduler
from durable_operator.controllers.traffic import Traffic
from durable_operator.model.identity import Access, Installation
from durable_operator.model.objects import Key, Pool, Unreadable
from durable_operator.model.problems import Problem, internal_error, not_ready
from durable_operator.pools import release, restore
from durable_operator.pools.admission import Admitted, Forbidden, Held
from durable_operator.pools.plan import PoolPlan, plan
from durable_operator.pools.profile.profiler import Profiler
from durable_operator.pools.rollout import probation
from durable_operator.pools.rollout.candidate import Candidate
from durable_operator.pools.rollout.state import RolloutState
from durable_operator.pools.served import Served
from durable_operator.pools.snapshot import PoolSnapshot, PoolState
from durable_operator.pools.stages.observe import first_watch, has_been_read
from durable_operator.pools.wake_with import work_ends_at
from durable_operator.reasons import Reason
from durable_operator.stores.store import Store

_RESYNC_SECONDS = 600  # after which a pool is reconciled even if nothing seems to have changed

# These reasons are for whoever owns the broker. Its pools show the more general one.
_POOL_REASONS = {
    Reason.ACL_REFUSED: Reason.BROKER_AUTH_FAILED,
    Reason.GRANT_MISSING: Reason.BROKER_AUTH_FAILED,
    Reason.JOBS_HIDDEN: Reason.BROKER_AUTH_FAILED,
    Reason.BROKER_UNSUPPORTED: Reason.BROKER_UNREACHABLE,
    Reason.TABLE_MISSING: Reason.BROKER_UNREACHABLE,
}


@dataclass(kw_only=True)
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
    reporter: StatusReporter
    clock: Callable[[], float]
    traffic: Traffic = field(default_factory=Traffic)
    plans: dict[Key, PoolPlan] = field(default_factory=dict)  # the newest of each pool
    _stores: dict[Key, Store] = field(default_factory=dict)  # that is reading for each pool
    _work_ends: dict[Key, float] = field(default_factory=dict)  # as other pools were last told
    _verified: dict[Key, tuple[str, Access | None]] = field(default_factory=dict)  # see `_serving`

    def take_over(self, key: Key) -> None:
        """Called, oldest first, for every pool and every pod's pool before any is reconciled."""
        self.logins.take_over(key)
        if pool := self._live(key):
            self.admissions.take_over(key, self._serving(pool))

    def reconcile_soon(self, keys: Collection[Key]) -> None:
        """Those that are asleep go first, since they may have to be woken."""
        asleep = (key for key in keys if key in self.plans and not self.plans[key].replicas)
        self.scheduler.reconcile(asleep, urgently=True)
        self.scheduler.reconcile(keys)

    def reconcile(self, key: Key) -> None:
        try:
            self._reconcile_or_forget(key)
        finally:
            self._tell_pools_waking_with(key)

    def _reconcile_or_forget(self, key: Key) -> None:
        pool = self._live(key)
        if key in self.plans and (pool is None or pool.meta.uid != self.plans[key].meta.uid):
            self._forget(key)
        if pool is None:
            self.admissions.forget(key)
            self._verified.pop(key, None)
            self._watch_with(key, None)
            self._update_logins(key, None, None)
            self._depend(key, None, None)
            return
        try:
            self._reconcile(pool)
        except Exception as error:
            self._report_failure(pool, internal_error(error))
            raise

    def _reconcile(self, pool: Pool | Unreadable) -> None:
        key = pool.meta.key
        serving = self._serving(pool)
        self._depend(key, pool, serving)
        self.writes.withhold(key)
        self.candidates.withhold(key)
        refusal_of = partial(self.writes.problem, key)
        stable = self._stable_release(pool)
        result: AdmissionResult | None
        found = self.cache.deployments.items.get(key)
        if (
            stable == ""
            and isinstance(pool, Pool)
            and (hold := restore.hold(pool, found, self.clock()))
        ):
            self.scheduler.reconcile_after(key, min(hold.seconds, _RESYNC_SECONDS))
            result = AdmissionResult(admission=Held(problem=hold.problem), wanted=None)
        else:
            result = self.admissions.decide(pool, serving, refusal_of, stable)
            if result and isinstance(result.guard, Problem):
                # If the release before cannot be run, an untried one is better than no trial.
                current = self._stable_release(pool, may_set_aside=False)
                if current != stable:
                    result = self.admissions.decide(pool, serving, refusal_of, current)
        if result is None:
            return  # It is reconciled again when its broker has been looked at.
        admission = result.admission
        self._update_logins(key, pool, result)
        self._depend(key, pool, serving)

        access = admission.access if isinstance(admission, Admitted) else None
        store = self.directory.stores[access.broker] if access else None
        self._watch_with(key, store)
        snapshot = self._snapshot(pool, result, store)
        can_be_read = store and not (store.health and store.health.problem)
        if access and store and can_be_read and not has_been_read(snapshot, access):
            store.watch(key, first_watch(snapshot, access))
            return  # It is reconciled again when its queues have been read.

        planned = self.plans[key] = plan(snapshot)
        if store:
            store.watch(key, planned.watch)
            store.direct(key, planned.direction)
            store.requeue(key, planned.dead)
        if planned.signals and planned.signals.queues:
            seconds = snapshot.state.scaling.seconds_of_arrivals(snapshot.now)
            self.traffic.record(key, planned.signals.queues, seconds, snapshot.now)
        self.writes.submit(planned, result.wanted)
        self.candidates.submit(planned)
        self.reporter.report(pool.meta, planned.status, planned.events)
        self.scheduler.reconcile_after(key, min(planned.again_at - snapshot.now, _RESYNC_SECONDS))
        if (stable is None) != (self._stable_release(pool) is None):
            self.scheduler.reconcile([key])  # to admit the release that the pool has just moved to

    def _tell_pools_waking_with(self, key: Key) -> None:
        """They are reconciled when this pool comes or goes, and when its work begins or ends."""
        before = self._work_ends.pop(key, None)
        if pool := self._live(key):
            self._work_ends[key] = self._work_ends_at(pool)
        if self._work_ends.get(key) != before:
            self.reconcile_soon(self.cache.pools_waking_with(key))

    def _work_ends_at(self, pool: Pool | Unreadable) -> float:
        past = self.plans.get(pool.meta.key)
        return past.state.work_ends_at if past else work_ends_at(pool.status)

    def _stable_release(self, pool: Pool | Unreadable, may_set_aside: bool = True) -> str | None:
        """The release that the pool must keep to, until the one in its spec has been promoted."""
        if isinstance(pool, Unreadable) or pool.spec.rollout.strategy == "Rolling":
            return None
        past = self.plans.get(pool.meta.key)
        rollout = past.state.rollout if past else RolloutState.from_status(pool.status)
        if rollout.has_promoted(pool.revision):
            return None
        if releases := self.children.releases(pool.meta):
            served = past.state.served if past else Served.from_status(pool.status)
            set_aside = probation.set_aside(rollout, served) if may_set_aside else None
            if set_aside and release.is_only_a_restart(releases, pool.meta.uid, self.installation):
                set_aside = None  # Going back would replace its pods with ones of the same code.
            return releases.stable(rollout.rolled_back, set_aside)
        if pool.is_restored or self.children.has_orphans(pool.meta.key):
            return ""  # The pool is not new, so it has had a stable release, which is not known.
        return None

    def _snapshot(
        self, pool: Pool | Unreadable, result: AdmissionResult, store: Store | None
    ) -> PoolSnapshot:
        key = pool.meta.key
        now = self.clock()
        admission = result.admission
        guard = result.guard
        problem = over_quota = write_refusal = None
        is_provisioned = False
        other_channels: frozenset[str] = frozenset()
        named = (self._live(Key(key.namespace, name)) for name in wakes_with(pool))
        if store and isinstance(admission, Admitted):
            user = admission.access.user
            other_channels = self.directory.other_channels(admission.access, key.namespace)
            over_quota = self.directory.over_quota(admission.access)
            write_refusal = store.health.write_refusal if store.health else None
            is_provisioned = self.children.is_written(pool.meta, admission) and store.has_user(user)
            problem = (store.health and store.health.problem) or store.user_problem(user)
        return PoolSnapshot(
            now=now,
            pool=pool,
            admission=admission,
            state=self.plans[key].state
            if key in self.plans
            else PoolState.from_status(pool.status, now),
            deployment=self.children.deployment_of(pool.meta),
            pods=self.cache.pods_by_pool.of(key),
            down_nodes=self.cache.down_nodes.groups.keys(),
            observation=store.observation(key) if store else None,
            store_problem=problem
            and Problem(
                reason=_POOL_REASONS.get(problem.reason, problem.reason), message=problem.message
            ),
            write_problem=(store.write_problem(key) if store else None) or write_refusal,
            over_quota=over_quota,
            provisioned=is_provisioned,
            other_channels=other_channels,
            work_ends={each.meta.key.name: self._work_ends_at(each) for each in named if each},
            guard=self.candidates.as_found(pool.meta, guard)
            if isinstance(guard, Candidate)
            else guard,
        )

    def _live(self, key: Key) -> Pool | Unreadable | None:
        pool = self.cache.pools.items.get(key)
        return pool if pool and pool.meta.deleted is None else None

    def _serving(self, pool: Pool | Unreadable) -> Access | None:
        """The access of the pool's Deployment, which lags behind a spec that cannot be applied."""
        key = pool.meta.key
        signed = self.children.signed_access(pool.meta)
        if key not in self._verified or self._verified[key][0] != signed:
            self._verified[key] = signed, self.installation.verify(signed, key)
        access = self._verified[key][1]
        return access if access and access.pool_uid == pool.meta.uid else None

    def _update_logins(
        self, key: Key, pool: Pool | Unreadable | None, result: AdmissionResult | None
    ) -> None:
        admission = result.admission if result else None
        guard = result.guard if result else None
        pods = (pod for pod in self.cache.pods_by_pool.of(key) if not pod.finished)
        carriers = [(pod.meta.uid, pod.signed_access) for pod in pods]
        if pool and isinstance(admission, Held):
            # The Deployment keeps the login too, since it may have to replace a pod.
            carriers.append((pool.meta.uid, self.children.signed_access(pool.meta)))
        uid = pool.meta.uid if pool and not isinstance(admission, Forbidden) else None
        admitted = [
            each.access for each in (admission, guard) if isinstance(each, Admitted | Candidate)
        ]
        now = self.clock()
        past = self.plans.get(key)
        is_awake = past is not None and bool(past.replicas or past.candidate_replicas)
        expires_at = self.logins.update(key, uid, admitted, carriers, is_awake, now)
        if expires_at is not None:
            self.scheduler.reconcile_after(key, max(expires_at - now, 0.5))

    def _depend(self, key: Key, pool: Pool | Unreadable | None, serving: Access | None) -> None:
        uses = {use_of(access) for access in (*self.logins.of(key), serving) if access}
        if isinstance(pool, Pool):
            uses.add((pool.spec.broker, pool.spec.namespace))
        self.directory.depend(key, frozenset(uses))

    def _watch_with(self, key: Key, store: Store | None) -> None:
        """Notes which store reads for the pool, and stops any store that did so before."""
        before = self._stores.pop(key, None)
        if before and before is not store:
            before.watch(key, None)
            before.direct(key, None)
            before.requeue(key, None)
        if store:
            self._stores[key] = store

    def _report_failure(self, pool: Pool | Unreadable, problem: Problem) -> None:
        """Leaves what is running as it is. It avoids the plan's code, which may raise again."""
        meta = pool.meta
        now = self.clock()
        status, events = not_ready(pool.status, meta.generation, problem, now)
        status["reason"] = problem.reason
        live = self.children.deployment_of(meta)
        state = PoolState.from_status({}, now)
        state = replace(state, profiler=Profiler.from_status(pool.status, now))
        # The rollout's state is kept if it can be read, or a rolled-back release would be retried.
        with suppress(ValueError):
            state = replace(state, rollout=RolloutState.from_status(pool.status))
            state = replace(state, served=Served.from_status(pool.status))
        self.plans[meta.key] = PoolPlan(
            meta=meta,
            admission=Held(problem=problem),
            replicas=live.replicas if live else 0,
            status=status,
            state=state,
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
