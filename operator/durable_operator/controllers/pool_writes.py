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
from durable_operator.pools.admission import Admitted, Refused
from durable_operator.pools.annotations import sets_deletion_costs
from durable_operator.pools.plan import Plan

# Seconds before a refused write is tried again: half as long as it has been refused, within these.
_SOONEST_RETRY = 2
_LATEST_RETRY = 30


@dataclass(frozen=True, slots=True)
class _Refusal:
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
        self._newest: dict[Key, tuple[Plan, Admitted | None]] = {}
        self._refusals: dict[Key, _Refusal] = {}

    def submit(self, plan: Plan, wanted: Admitted | None) -> None:
        key = plan.meta.key
        self._newest[key] = plan, wanted
        if refusal := self._refusal(key, wanted):
            self._scheduler.reconcile_after(key, max(refusal.retry_at - self._clock(), 0.5))
        else:
            self._refusals.pop(key, None)

        is_refused = isinstance(plan.admission, Refused) and self._children.owned_by(plan.meta)
        if (change := self._change(plan)) or is_refused or self._is_due(key, wanted):
            urgency = Urgency.SCALE_UP if change > 0 else Urgency.CHILDREN
            self._writer.submit(f"the children of {key}", urgency, partial(self._converge, key))
        if plan.annotations:
            # A write of its own, so that a pod that is slow to patch delays no change of size.
            urgency = Urgency.CHILDREN if sets_deletion_costs(plan.annotations) else Urgency.REMARK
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

    def is_written(self, admitted: Admitted) -> bool:
        deployment = admitted.deployment
        return self._children.has_secret(admitted.secret) and (
            isinstance(deployment, Problem) or self._children.has_deployment(deployment)
        )

    def _refusal(self, key: Key, wanted: Admitted | None) -> _Refusal | None:
        refusal = self._refusals.get(key)
        return refusal if refusal and refusal.wanted == wanted else None

    def _is_due(self, key: Key, wanted: Admitted | None) -> bool:
        if refusal := self._refusal(key, wanted):
            return self._clock() >= refusal.retry_at
        return wanted is not None and not self.is_written(wanted)

    def _change(self, plan: Plan) -> int:
        """How many more replicas the Deployment should have."""
        live = self._children.deployment_of(plan.meta)
        return plan.replicas - live.replicas if live and isinstance(plan.admission, Admitted) else 0

    async def _converge(self, key: Key) -> None:
        if key not in self._newest:
            return
        plan, wanted = self._newest[key]
        if isinstance(plan.admission, Refused):
            for kind, child in self._children.owned_by(plan.meta):  # its pods then drain
                await self._children.delete(kind, child)
        if wanted is None:
            return
        problem, is_due = None, self._is_due(key, wanted)
        if is_due:
            problem = await attempt(self._write(wanted, plan.replicas))
        if problem and isinstance(plan.admission, Admitted) and plan.admission != wanted:
            await attempt(self._children.write_secret(plan.admission.secret))
        if self._change(plan):  # also when a new template is refused, and the old one stays
            problem = await attempt(self._children.scale(key, plan.replicas)) or problem
        if key in self._newest and (is_due or problem):
            self._note(key, wanted, problem)

    async def _write(self, wanted: Admitted, replicas: int) -> None:
        if isinstance(wanted.deployment, Problem):
            await self._children.write_secret(wanted.secret)
        else:
            await self._children.write(wanted.secret, wanted.deployment, replicas, wanted.release)

    def _note(self, key: Key, wanted: Admitted, problem: Problem | None) -> None:
        before, now = self._refusal(key, wanted), self._clock()
        if problem:
            since = before.since if before else now
            delay = min(max((now - since) / 2, _SOONEST_RETRY), _LATEST_RETRY)
            self._refusals[key] = _Refusal(wanted, problem, since, now + delay)
        else:
            self._refusals.pop(key, None)
        if problem and before:  # Reconciling now would only ask for the same write again.
            self._scheduler.reconcile_after(key, _SOONEST_RETRY)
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
    """Why the write was refused. A failure that will pass is raised, for the writer to retry."""
    try:
        await write
    except NameTaken as error:
        return Problem("NameConflict", f"{error} Remove it, or rename the pool.")
    except ApiError as error:
        if error.transient or error.status == 404:
            raise
        # Server-side apply answers 500 to a field that does not fit the schema.
        if error.status in (400, 403, 422) or "typed patch object" in str(error):
            return creation_problem(str(error))
        return Problem(
            "WriteFailed",
            f"Kubernetes has not accepted the pool's Secret or Deployment: {error}. It is being "
            "tried again. Check spec.podTemplate, and the cluster's admission webhooks.",
        )
    return None
