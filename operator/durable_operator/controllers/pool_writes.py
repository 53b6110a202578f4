"""Brings a pool's Secret, Deployment and pod annotations in line with its newest plan."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from durable_operator.cluster.children import Children, NameTaken
from durable_operator.cluster.client import ApiError
from durable_operator.controllers.scheduling import Scheduler
from durable_operator.controllers.writer import Urgency, Writer
from durable_operator.model.diagnosis import creation_problem
from durable_operator.model.objects import Key
from durable_operator.model.problems import Problem
from durable_operator.pools.admission import Admitted, Forbidden
from durable_operator.pools.annotations import sets_deletion_costs
from durable_operator.pools.plan import PoolPlan
from durable_operator.reasons import Reason

# A refused write is tried again after half as long as it has been refused for, within these bounds.
_MIN_RETRY_SECONDS = 2
_MAX_RETRY_SECONDS = 30


@dataclass(frozen=True, slots=True, kw_only=True)
class _RefusedChildren:
    wanted: Admitted
    problem: Problem
    since: float
    retry_at: float


class PoolWrites:
    """A write that the API server refuses becomes a Problem, for the pool's next plan to report."""

    def __init__(
        self, children: Children, writer: Writer, scheduler: Scheduler, clock: Callable[[], float]
    ) -> None:
        self._children = children
        self._writer = writer
        self._scheduler = scheduler
        self._clock = clock
        self._newest: dict[Key, tuple[PoolPlan, Admitted | None]] = {}
        self._refusals: dict[Key, _RefusedChildren] = {}

    def submit(self, plan: PoolPlan, wanted: Admitted | None) -> None:
        key = plan.meta.key
        self._newest[key] = plan, wanted
        if refusal := self._refusal(key, wanted):
            self._scheduler.reconcile_after(key, max(refusal.retry_at - self._clock(), 0.5))
        else:
            self._refusals.pop(key, None)

        is_forbidden = isinstance(plan.admission, Forbidden) and self._children.owned_by(plan.meta)
        if (change := self._change(plan)) or is_forbidden or self._is_due(plan, wanted):
            urgency = Urgency.SCALE_UP if change > 0 else Urgency.CHILDREN
            self._writer.submit(f"the children of {key}", urgency, partial(self._converge, key))
        if self._is_rollback_unrecorded(plan):
            write = partial(self._record_rollback, key)
            self._writer.submit(f"the rollback of {key}", Urgency.STATUS, write)
        if plan.annotations:
            # A write of its own, so that a pod that is slow to patch delays no change of size.
            urgency = Urgency.CHILDREN if sets_deletion_costs(plan.annotations) else Urgency.LOW
            self._writer.submit(f"the pods of {key}", urgency, partial(self._annotate, key))

    def withhold(self, key: Key) -> None:
        """The last plan is out of date, and nothing is written until there is another."""
        self._newest.pop(key, None)

    def forget(self, key: Key) -> None:
        self.withhold(key)
        self._refusals.pop(key, None)
        self._children.forget(key)

    def problem(self, key: Key, wanted: Admitted) -> Problem | None:
        refusal = self._refusal(key, wanted)
        return refusal.problem if refusal else None

    def _refusal(self, key: Key, wanted: Admitted | None) -> _RefusedChildren | None:
        refusal = self._refusals.get(key)
        return refusal if refusal and refusal.wanted == wanted else None

    def _is_due(self, plan: PoolPlan, wanted: Admitted | None) -> bool:
        if refusal := self._refusal(plan.meta.key, wanted):
            return self._clock() >= refusal.retry_at
        return wanted is not None and not self._children.is_written(plan.meta, wanted)

    def _change(self, plan: PoolPlan) -> int:
        """How many more replicas the Deployment should have."""
        live = self._children.deployment_of(plan.meta)
        return plan.replicas - live.replicas if live and isinstance(plan.admission, Admitted) else 0

    def _is_rollback_unrecorded(self, plan: PoolPlan) -> bool:
        live = self._children.deployment_of(plan.meta)
        is_admitted = isinstance(plan.admission, Admitted)
        return bool(live and is_admitted and live.rolled_back != plan.state.rollout.rolled_back)

    async def _record_rollback(self, key: Key) -> None:
        if key in self._newest and self._is_rollback_unrecorded(plan := self._newest[key][0]):
            await self._children.record_rollback(key, plan.state.rollout.rolled_back)

    async def _converge(self, key: Key) -> None:
        if key not in self._newest:
            return
        plan, wanted = self._newest[key]
        if isinstance(plan.admission, Forbidden):
            for kind, child in self._children.owned_by(plan.meta):  # its pods then drain
                await self._children.delete(kind, child)
        if wanted is None:
            return
        problem = None
        is_due = self._is_due(plan, wanted)
        if is_due:
            problem = await attempt(self._children.write(plan.meta, wanted, plan.replicas))
        if problem and isinstance(plan.admission, Admitted) and plan.admission != wanted:
            await attempt(self._children.write_secret(plan.admission.secret))
        if self._change(plan):  # also when a new template is refused, and the old one stays
            problem = await attempt(self._children.scale(key, plan.replicas)) or problem
        if key in self._newest and (is_due or problem):
            self._record_result(key, wanted, problem)

    def _record_result(self, key: Key, wanted: Admitted, problem: Problem | None) -> None:
        before = self._refusal(key, wanted)
        now = self._clock()
        if problem:
            since = before.since if before else now
            delay = min(max((now - since) / 2, _MIN_RETRY_SECONDS), _MAX_RETRY_SECONDS)
            self._refusals[key] = _RefusedChildren(
                wanted=wanted, problem=problem, since=since, retry_at=now + delay
            )
        else:
            self._refusals.pop(key, None)
        if problem and before:  # Reconciling now would only ask for the same write again.
            self._scheduler.reconcile_after(key, _MIN_RETRY_SECONDS)
        else:
            self._scheduler.reconcile([key])

    async def _annotate(self, key: Key) -> None:
        if key not in self._newest:
            return
        for name, annotations in self._newest[key][0].annotations.items():
            try:
                await self._children.annotate_pod(Key(key.namespace, name), annotations)
            except ApiError as error:
                if error.status != 404:
                    raise


async def attempt(write: Awaitable[None]) -> Problem | None:
    """Why the write was refused. A transient failure is raised, for the writer to retry."""
    try:
        await write
    except NameTaken as error:
        return Problem(
            reason=Reason.NAME_CONFLICT, message=f"{error} Remove it, or rename the pool."
        )
    except ApiError as error:
        if error.transient or error.status == 404:
            raise
        # Server-side apply answers 500 to a field that does not fit the schema.
        if error.status in (400, 403, 422) or "typed patch object" in str(error):
            return creation_problem(str(error))
        return Problem(
            reason=Reason.WRITE_FAILED,
            message=f"Kubernetes has not accepted the pool's Secret or Deployment: {error}. It is "
            "being tried again. Check spec.podTemplate, and the cluster's admission webhooks.",
        )
    return None
