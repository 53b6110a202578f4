"""Makes, sizes and removes the Deployments of a pool's candidate releases."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from durable_operator.cluster.children import Children
from durable_operator.controllers.pool_writes import attempt
from durable_operator.controllers.scheduling import Scheduler
from durable_operator.controllers.writer import Urgency, Writer
from durable_operator.model.objects import Deployment, Json, Key, Meta
from durable_operator.model.problems import Problem
from durable_operator.pools.admission import Held
from durable_operator.pools.plan import Plan
from durable_operator.pools.rollout.candidate import Candidate

_RETRY = 5  # seconds before a refused Deployment is tried again


@dataclass(frozen=True, slots=True)
class _Refusal:
    manifest: Json
    problem: Problem
    retry_at: float


class CandidateWrites:
    def __init__(
        self, children: Children, writer: Writer, scheduler: Scheduler, clock: Callable[[], float]
    ) -> None:
        self._children = children
        self._writer = writer
        self._scheduler = scheduler
        self._clock = clock
        self._newest: dict[Key, Plan] = {}
        self._refusals: dict[Key, _Refusal] = {}

    def as_found(self, pool: Meta, candidate: Candidate) -> Candidate:
        refusal = self._refusal(pool.key, candidate.manifest)
        live = self._live(pool, candidate.manifest)
        return replace(candidate, deployment=live, refusal=refusal.problem if refusal else None)

    def submit(self, plan: Plan) -> None:
        key, manifest = plan.meta.key, plan.candidate
        if manifest is None:
            self._refusals.pop(key, None)
        if isinstance(plan.admission, Held) or not (self._surplus(plan) or self._is_due(plan)):
            self.withhold(key)
            return
        self._newest[key] = plan
        self._writer.submit(f"the candidate of {key}", Urgency.CHILDREN, partial(self._write, key))

    def withhold(self, key: Key) -> None:
        self._newest.pop(key, None)

    def forget(self, key: Key) -> None:
        self.withhold(key)
        self._refusals.pop(key, None)

    def _refusal(self, key: Key, manifest: Json) -> _Refusal | None:
        refusal = self._refusals.get(key)
        return refusal if refusal and refusal.manifest == manifest else None

    def _live(self, pool: Meta, manifest: Json) -> Deployment | None:
        key = Key.of(manifest)
        return next((d for d in self._children.candidates_of(pool) if d.meta.key == key), None)

    def _surplus(self, plan: Plan) -> list[Deployment]:
        wanted = plan.candidate and Key.of(plan.candidate)
        return [each for each in self._children.candidates_of(plan.meta) if each.meta.key != wanted]

    def _is_due(self, plan: Plan) -> bool:
        if (manifest := plan.candidate) is None:
            return False
        if refusal := self._refusal(plan.meta.key, manifest):
            return self._clock() >= refusal.retry_at
        live = self._live(plan.meta, manifest)
        is_written = live is not None and self._children.has_deployment(manifest)
        return not (live and is_written and live.replicas == plan.candidate_replicas)

    async def _write(self, key: Key) -> None:
        if (plan := self._newest.get(key)) is None:
            return
        for each in self._surplus(plan):  # its pods then drain
            await self._children.delete_candidate(each.meta)
        if plan.candidate is None or not self._is_due(plan):
            return
        write = self._children.write_deployment(plan.candidate, plan.candidate_replicas)
        if problem := await attempt(write):
            self._refusals[key] = _Refusal(plan.candidate, problem, self._clock() + _RETRY)
        else:
            self._refusals.pop(key, None)
        self._scheduler.reconcile([key])
