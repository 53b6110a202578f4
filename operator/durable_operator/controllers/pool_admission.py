"""Admits one pool, given its broker, the queues that other pools hold, and any refused write."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from durable_operator.brokers.grants import Denied, Undecided
from durable_operator.brokers.resolved import Binding
from durable_operator.controllers.directory import BrokerDirectory, Use
from durable_operator.model.identity import Access, Installation
from durable_operator.model.objects import Key, Pool, Unreadable
from durable_operator.model.problems import Problem
from durable_operator.pools.admission import (
    Admission,
    Admitted,
    Held,
    Refused,
    admit,
    carry_on,
    is_withdrawn,
)
from durable_operator.pools.claims import QueueClaims, queues_of
from durable_operator.pools.rollout.candidate import Candidate, candidate_for

_WITHDRAWN = Problem(
    "NamespaceNotGranted",
    "The broker does not grant what the pool was serving, and its spec cannot be used instead.",
)


@dataclass(frozen=True, slots=True)
class Outcome:
    admission: Admission  # what the pool runs with now
    wanted: Admitted | None  # the children to write. It differs while the API server refuses them.
    # With a Candidate, the two above are the stable release's. A Problem says why there is none.
    guard: Candidate | Problem | None = None


def use_of(access: Access) -> Use:
    return access.broker, access.address.namespace


class Admissions:
    def __init__(
        self, installation: Installation, directory: BrokerDirectory, claims: QueueClaims
    ) -> None:
        self._installation = installation
        self._directory = directory
        self._claims = claims
        self._asked: dict[Key, tuple[object, Admission]] = {}  # with what each was made from
        self._guards: dict[Key, tuple[object, Candidate | Problem | None]] = {}

    def take_over(self, key: Key, serving: Access | None) -> None:
        """Called for every pool before any is reconciled, so that none takes another's queues."""
        self._claims.claim(key, {}, queues_of(serving))

    def forget(self, key: Key) -> None:
        self._asked.pop(key, None)
        self._guards.pop(key, None)
        self._claims.claim(key, {})

    def decide(
        self,
        pool: Pool | Unreadable,
        serving: Access | None,
        refusal_of: Callable[[Admitted], Problem | None],
        stable_release: str | None = None,
    ) -> Outcome | None:
        """None while a broker is being looked at.

        `serving` is the access of the pool's Deployment. `stable_release` is its signed release,
        and is given if any other must be tried before it takes that one's place.
        """
        key, asked = pool.meta.key, self._what_spec_asks(pool)
        binding = self._directory.bind(use_of(serving), key.namespace) if serving else None
        if asked is None or (serving and binding is None):
            return None
        if serving and binding and is_withdrawn(serving, binding):
            serving = None
            if isinstance(asked, Held):
                asked = Refused(binding.problem if isinstance(binding, Denied) else _WITHDRAWN)

        held = queues_of(None if isinstance(asked, Refused) else serving)
        if not isinstance(asked, Admitted):
            self._claims.claim(key, held, held)
            return Outcome(asked, None)
        assert isinstance(pool, Pool)
        invalid = asked.deployment if isinstance(asked.deployment, Problem) else None
        guard = self._guard(pool, asked, None if invalid else stable_release)
        if isinstance(guard, Candidate):
            held = queues_of(guard.stable.access)
        conflict = self._claims.claim(key, queues_of(asked.access), held)
        if conflict or not self._claims.holds(key, held):
            guard = None
        if isinstance(guard, Candidate):
            asked = guard.stable
        if (problem := conflict or invalid or refusal_of(asked)) is None:
            return Outcome(asked, asked, guard)

        # The spec cannot be applied, so the pool goes on with what it had, if it had anything.
        admission: Admission = Refused(problem) if conflict else replace(asked, deployment=problem)
        if serving and self._claims.holds(key, held):
            if isinstance(binding, Binding):
                admission = carry_on(pool, serving, binding, problem, self._installation)
            elif isinstance(binding, Undecided):
                admission = Held(problem)
        if conflict or invalid:
            return Outcome(admission, admission if isinstance(admission, Admitted) else None)
        return Outcome(admission, asked, guard)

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
            assert isinstance(binding, Binding)
            guard = candidate_for(pool, asked, stable_release, binding, self._installation)
            self._guards[key] = inputs, guard
        return self._guards[key][1]

    def _what_spec_asks(self, pool: Pool | Unreadable) -> Admission | None:
        """A busy pool is reconciled each second, so its manifests are kept until they change."""
        if isinstance(pool, Unreadable):
            return Held(pool.problem)
        meta, spec = pool.meta, pool.spec
        binding = self._directory.bind((spec.broker, spec.namespace), meta.key.namespace)
        if binding is None:
            return None
        inputs = (meta.uid, meta.generation, pool.credentials.generation, binding)
        if meta.key not in self._asked or self._asked[meta.key][0] != inputs:
            self._asked[meta.key] = inputs, admit(pool, binding, self._installation)
        return self._asked[meta.key][1]
