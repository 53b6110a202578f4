"""Admits one pool, given its broker, the queues that other pools hold, and any refused write."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from durable_operator.brokers.grants import Denied, Undecided
from durable_operator.brokers.resolved import BrokerBinding
from durable_operator.controllers.directory import BrokerDirectory, BrokerNamespace
from durable_operator.model.identity import Access, Installation
from durable_operator.model.objects import Key, Pool, Unreadable
from durable_operator.model.problems import Problem
from durable_operator.pools.admission import (
    Admission,
    Admitted,
    Forbidden,
    Held,
    admit,
    is_withdrawn,
    keep_serving,
)
from durable_operator.pools.reservations import QueueReservations, queues_of
from durable_operator.pools.rollout.candidate import Candidate, candidate_for
from durable_operator.reasons import Reason

_WITHDRAWN = Problem(
    reason=Reason.NAMESPACE_NOT_GRANTED,
    message="The broker does not grant what the pool was serving, and its spec cannot be used "
    "instead. Fix the spec, or restore the grant.",
)
_QUEUE_MOVED = Problem(
    reason=Reason.NOTHING_TO_COMPARE,
    message="The new release was not tried first: another pool now serves one of the stable "
    "release's queues.",
)


@dataclass(frozen=True, slots=True, kw_only=True)
class AdmissionResult:
    admission: Admission  # what the pool runs with now
    wanted: Admitted | None  # the children to write; differs while the API server refuses them
    # With a Candidate, the two above are the stable release's. A Problem says why there is none.
    guard: Candidate | Problem | None = None


def use_of(access: Access) -> BrokerNamespace:
    return access.broker, access.address.namespace


class Admissions:
    def __init__(
        self,
        installation: Installation,
        directory: BrokerDirectory,
        reservations: QueueReservations,
    ) -> None:
        self._installation = installation
        self._directory = directory
        self._reservations = reservations
        # Two caches, in which each result is kept with the inputs that it was made from.
        self._asked: dict[Key, tuple[object, Admission]] = {}
        self._guards: dict[Key, tuple[object, Candidate | Problem | None]] = {}

    def take_over(self, key: Key, serving: Access | None) -> None:
        """Called for every pool before any is reconciled, so that none takes another's queues."""
        self._reservations.reserve(key, {}, queues_of(serving))

    def forget(self, key: Key) -> None:
        self._asked.pop(key, None)
        self._guards.pop(key, None)
        self._reservations.reserve(key, {})

    def decide(
        self,
        pool: Pool | Unreadable,
        serving: Access | None,
        refusal_of: Callable[[Admitted], Problem | None],
        stable_release: str | None = None,
    ) -> AdmissionResult | None:
        """None while a broker is being looked at.

        `serving` is the access of the pool's Deployment. `stable_release` is that Deployment's
        signed release. It is given only if the pool is Guarded and its spec has not been promoted.
        """
        key = pool.meta.key
        asked = self._what_spec_asks(pool)
        binding = self._directory.bind(use_of(serving), key.namespace) if serving else None
        if asked is None or (serving and binding is None):
            return None
        if serving and binding and is_withdrawn(serving, binding):
            serving = None
            if isinstance(asked, Held):
                asked = Forbidden(
                    problem=binding.problem if isinstance(binding, Denied) else _WITHDRAWN
                )

        held = queues_of(None if isinstance(asked, Forbidden) else serving)
        if not isinstance(asked, Admitted):
            self._reservations.reserve(key, held, held)
            return AdmissionResult(admission=asked, wanted=None)
        assert isinstance(pool, Pool)
        invalid = asked.deployment if isinstance(asked.deployment, Problem) else None
        guard = self._guard(pool, asked, None if invalid else stable_release)
        if isinstance(guard, Candidate):
            held = queues_of(guard.stable.access)
        conflict = self._reservations.reserve(key, queues_of(asked.access), held)
        if conflict:
            guard = None
        elif not self._reservations.holds(key, held):
            guard = _QUEUE_MOVED if isinstance(guard, Candidate) else None
        if isinstance(guard, Candidate):
            asked = guard.stable
        if (problem := conflict or invalid or refusal_of(asked)) is None:
            return AdmissionResult(admission=asked, wanted=asked, guard=guard)

        # The spec cannot be applied, so the pool goes on with what it had, if it had anything.
        admission: Admission = (
            Forbidden(problem=problem) if conflict else replace(asked, deployment=problem)
        )
        if serving and self._reservations.holds(key, held):
            if isinstance(binding, BrokerBinding):
                admission = keep_serving(pool, serving, binding, problem, self._installation)
            elif isinstance(binding, Undecided):
                admission = Held(problem=problem)
        if conflict or invalid:
            return AdmissionResult(
                admission=admission, wanted=admission if isinstance(admission, Admitted) else None
            )
        return AdmissionResult(admission=admission, wanted=asked, guard=guard)

    def _guard(
        self, pool: Pool, asked: Admitted, stable_release: str | None
    ) -> Candidate | Problem | None:
        key = pool.meta.key
        if stable_release is None:
            self._guards.pop(key, None)
            return None
        inputs = (self._asked[key][0], stable_release)
        if key not in self._guards or self._guards[key][0] != inputs:
            binding = self._directory.bind(use_of(asked.access), key.namespace)
            assert isinstance(binding, BrokerBinding)
            guard = candidate_for(pool, asked, stable_release, binding, self._installation)
            self._guards[key] = inputs, guard
        return self._guards[key][1]

    def _what_spec_asks(self, pool: Pool | Unreadable) -> Admission | None:
        """A busy pool is reconciled each second, so its manifests are kept until they change."""
        if isinstance(pool, Unreadable):
            return Held(problem=pool.problem)
        meta = pool.meta
        spec = pool.spec
        binding = self._directory.bind((spec.broker, spec.namespace), meta.key.namespace)
        if binding is None:
            return None
        inputs = (meta.uid, meta.generation, pool.credentials.generation, binding)
        inputs_before, before = self._asked.get(meta.key, (None, None))
        if inputs != inputs_before:
            asked = admit(pool, binding, self._installation)
            # An edit of spec.scaling gives equal manifests. Keeping the ones that were written lets
            # each reconcile see that by their identity, without comparing every field.
            self._asked[meta.key] = inputs, before if before and before == asked else asked
        return self._asked[meta.key][1]
