"""Whether a new spec is tried beside the stable release, and the Deployment that tries it."""

from dataclasses import dataclass, replace

from durable_operator.api.rollout import CANDIDATE_LABEL
from durable_operator.brokers.resolved import BrokerBinding
from durable_operator.model.identity import Access, Installation
from durable_operator.model.objects import Deployment, Json, Pool
from durable_operator.model.problems import Problem
from durable_operator.pools import release
from durable_operator.pools.admission import Admitted, admit
from durable_operator.pools.merge import merge
from durable_operator.reasons import Reason

_STABLE_UNKNOWN = Problem(
    reason=Reason.NOTHING_TO_COMPARE,
    message="The new release was not tried first, because there was no record of the stable one. "
    "The pool became Guarded while no operator was running, or was restored without its Deployment "
    f"or the installation's key, or its spec was over {release.MAX_RELEASE_BYTES // 1024} KiB.",
)
_NO_SHARED_QUEUE = Problem(
    reason=Reason.NOTHING_TO_COMPARE,
    message="The new release was not tried first: it has another broker, namespace or partition, "
    "and so shares no queue with the stable one.",
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Candidate:
    revision: str
    stable: Admitted  # what the pool's own Deployment goes on running
    access: Access
    manifest: Json
    template: str | None
    # As the controller finds them:
    deployment: Deployment | None = None
    refusal: Problem | None = None  # why the API server has not taken the manifest

    @property
    def stable_revision(self) -> str:
        return release.revision_of(self.stable.release)

    @property
    def shared(self) -> frozenset[str]:
        """The steps that both releases have."""
        return frozenset(self.access.steps).intersection(self.stable.access.steps)

    @property
    def served(self) -> Access | None:
        """What its pods write heartbeats for: only steps, since a candidate replays no workflow."""
        return replace(self.access, workflows=()) if self.access.steps else None

    @property
    def unshared(self) -> frozenset[str]:
        """The steps that only the candidate has."""
        return frozenset(self.access.steps).difference(self.stable.access.steps)


def candidate_for(
    pool: Pool,
    asked: Admitted,
    signed_release: str,
    binding: BrokerBinding,
    installation: Installation,
) -> Candidate | Problem | None:
    """None if the spec changes no pod. A Problem if it does, and cannot be tried first."""
    if (spec := release.spec_with(signed_release, pool, installation)) is None:
        return _STABLE_UNKNOWN
    new = pool.spec
    if (spec.broker, spec.namespace, spec.partition) != (new.broker, new.namespace, new.partition):
        return _NO_SHARED_QUEUE
    stable = admit(replace(pool, spec=spec), binding, installation)
    if not isinstance(stable, Admitted) or isinstance(stable.deployment, Problem):
        return _STABLE_UNKNOWN
    assert not isinstance(asked.deployment, Problem)
    if stable.deployment["spec"]["template"] == asked.deployment["spec"]["template"]:
        return None
    revision = release.revision(new)
    manifest = _as_candidate(asked.deployment, revision)
    return Candidate(
        revision=revision,
        stable=stable,
        access=asked.access,
        manifest=manifest,
        template=asked.template,
    )


def candidate_name(pool: str, revision: str) -> str:
    return f"{pool}-candidate-{revision[:6]}"


def _as_candidate(deployment: Json, revision: str) -> Json:
    """Its pods keep the pool's label, so the user's network policies and monitors cover them."""
    label = {CANDIDATE_LABEL: revision}
    own = deployment["metadata"]
    metadata = own | {
        "name": candidate_name(own["name"], revision),
        "labels": own["labels"] | label,
    }
    worker = {"name": "worker", "env": [{"name": "DURABLE_CANDIDATE", "value": revision}]}
    pod = {"metadata": {"labels": label}, "spec": {"containers": [worker]}}
    spec = deployment["spec"] | {
        "selector": {"matchLabels": deployment["spec"]["selector"]["matchLabels"] | label},
        "template": merge(deployment["spec"]["template"], pod),
    }
    return deployment | {"metadata": metadata, "spec": spec}
