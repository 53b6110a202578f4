"""Makes, sizes and removes the Deployments of a pool's candidate releases."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from durable_operator.cluster.children import Children
from durable_operator.controllers.pool_writes import attempt
from durable_operator.controllers.rollback_logs import RollbackLogs
from durable_operator.controllers.scheduling import Scheduler
from durable_operator.controllers.writer import Urgency, Writer
from durable_operator.model.objects import RESTARTS_LABEL, Deployment, Json, Key, Meta
from durable_operator.model.problems import Problem
from durable_operator.pools.admission import Held
from durable_operator.pools.merge import merge
from durable_operator.pools.plan import PoolPlan
from durable_operator.pools.restarts import restart_digest
from durable_operator.pools.rollout.candidate import Candidate

_RETRY_SECONDS = 5  # before a refused Deployment is tried again


@dataclass(frozen=True, slots=True, kw_only=True)
class _RefusedCandidate:
    manifest: Json
    problem: Problem
    retry_at: float


class CandidateWrites:
    def __init__(
        self,
        children: Children,
        logs: RollbackLogs,
        writer: Writer,
        scheduler: Scheduler,
        clock: Callable[[], float],
    ) -> None:
        self._children = children
        self._logs = logs
        self._writer = writer
        self._scheduler = scheduler
        self._clock = clock
        self._newest: dict[Key, PoolPlan] = {}
        self._refusals: dict[Key, _RefusedCandidate] = {}

    def as_found(self, pool: Meta, candidate: Candidate) -> Candidate:
        """The candidate, with its live Deployment and any refusal of its manifest filled in.

        A program that restarts the pool's pods may know only the name of the pool's own Deployment.
        So the manifest also says which restarts that one has had, for the candidate to follow.
        """
        manifest = candidate.manifest
        stable = candidate.stable.deployment
        if (own := self._children.deployment_of(pool)) and not isinstance(stable, Problem):
            labels = {RESTARTS_LABEL: restart_digest(own, stable)}
            manifest = merge(manifest, {"metadata": {"labels": labels}})
        refusal = self._refusal(pool.key, manifest)
        return replace(
            candidate,
            manifest=manifest,
            deployment=self._live(pool, manifest),
            refusal=refusal.problem if refusal else None,
        )

    def submit(self, plan: PoolPlan) -> None:
        key = plan.meta.key
        if plan.candidate is None:
            self._refusals.pop(key, None)
        self._logs.note(plan)
        has_work = self._surplus(plan) or self._is_due(plan) or self._logs.are_unread(key)
        if isinstance(plan.admission, Held) or not has_work:
            self.withhold(key)
            return
        self._newest[key] = plan
        self._writer.submit(f"the candidate of {key}", Urgency.CHILDREN, partial(self._write, key))

    def withhold(self, key: Key) -> None:
        self._newest.pop(key, None)

    def forget(self, key: Key) -> None:
        self.withhold(key)
        self._refusals.pop(key, None)
        self._logs.forget(key)

    def _refusal(self, key: Key, manifest: Json) -> _RefusedCandidate | None:
        refusal = self._refusals.get(key)
        return refusal if refusal and refusal.manifest == manifest else None

    def _live(self, pool: Meta, manifest: Json) -> Deployment | None:
        key = Key.of(manifest)
        return next((d for d in self._children.candidates_of(pool) if d.meta.key == key), None)

    def _surplus(self, plan: PoolPlan) -> list[Deployment]:
        wanted = plan.candidate and Key.of(plan.candidate)
        return [each for each in self._children.candidates_of(plan.meta) if each.meta.key != wanted]

    def _is_due(self, plan: PoolPlan) -> bool:
        if (manifest := plan.candidate) is None:
            return False
        if refusal := self._refusal(plan.meta.key, manifest):
            return self._clock() >= refusal.retry_at
        live = self._live(plan.meta, manifest)
        is_written = live is not None and self._children.has_deployment(manifest)
        return not (live and is_written and live.replicas == plan.candidate_replicas)

    async def _write(self, key: Key) -> None:
        await self._logs.read(key)
        if (plan := self._newest.get(key)) is None:
            return
        for each in self._surplus(plan):  # its pods then drain
            await self._children.delete_candidate(each.meta)
        if plan.candidate is None or not self._is_due(plan):
            return
        live = self._live(plan.meta, plan.candidate)
        write = self._children.write_candidate(plan.candidate, live, plan.candidate_replicas)
        if problem := await attempt(write):
            self._refusals[key] = _RefusedCandidate(
                manifest=plan.candidate, problem=problem, retry_at=self._clock() + _RETRY_SECONDS
            )
        else:
            self._refusals.pop(key, None)
        self._scheduler.reconcile([key])
