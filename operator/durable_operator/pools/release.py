"""A release is the part of a pool's spec that makes its pods.

A guarded pool's Deployment carries its own release in a signed annotation. So after the spec has
changed, any leader can still make the stable release's pod template, as it must when the password
is rotated. A second annotation has the release before, for the pool to go back to. Neither is in
the pod template, so becoming Guarded restarts no pod. A Rolling pool has no such annotations, but
the leader remembers its release, so that one edit can both switch to Guarded and bring a new one.
"""

import hmac
import json
from dataclasses import dataclass

from durable_operator.api.pool import PoolSpec
from durable_operator.api.rollout import RESTART_ANNOTATION
from durable_operator.model.identity import Installation
from durable_operator.model.objects import (
    PREVIOUS_RELEASE_ANNOTATION,
    RELEASE_ANNOTATION,
    Json,
    Pool,
)
from durable_operator.model.parsing import parse
from durable_operator.model.revisions import NOT_IN_RELEASE, release_text, revision_of_text
from durable_operator.pools.merge import merge

MAX_RELEASE_BYTES = 2**17  # half of what Kubernetes allows for all of an object's annotations
_MAX_BOTH_BYTES = 3 * 2**16  # for a release and the one before it


@dataclass(frozen=True, slots=True, kw_only=True)
class ReleaseHistory:
    """The signed releases of a pool's Deployment. One that is not known is empty."""

    current: str = ""
    previous: str = ""

    def after(self, signed: str, has_same_pods: bool = False) -> "ReleaseHistory":
        """Once the Deployment runs this release. One with the same pods is nothing to undo."""
        if signed == self.current:
            return self
        previous = self.previous if has_same_pods else self.current
        fits = len(signed) + len(previous) <= _MAX_BOTH_BYTES
        return ReleaseHistory(current=signed, previous=previous if fits else "")

    def stable(self, *unfit: str | None) -> str:
        """The current release, unless its revision has been rolled back or set aside."""
        is_bad = revision_of(self.current) in unfit if self.current else any(unfit)
        return self.previous if is_bad and self.previous else self.current

    def written_on(self, deployment: Json) -> Json:
        annotations = {RELEASE_ANNOTATION: self.current}
        if self.previous:
            annotations[PREVIOUS_RELEASE_ANNOTATION] = self.previous
        return deployment | {"metadata": deployment["metadata"] | {"annotations": annotations}}


def revision(spec: PoolSpec) -> str:
    return revision_of_text(release_text(spec))


def revision_of(signed: str) -> str:
    return revision_of_text(signed[32:])


def sign(pool: Pool, installation: Installation) -> str:
    """Empty for a release that is too large to keep."""
    text = release_text(pool.spec)
    return (
        _signature(text, pool.meta.uid, installation) + text
        if len(text) <= MAX_RELEASE_BYTES
        else ""
    )


def spec_with(signed: str, pool: Pool, installation: Installation) -> PoolSpec | None:
    """The pool's spec with that release in the place of its own, if we signed it for this pool."""
    if (text := _verified(signed, pool.meta.uid, installation)) is None:
        return None
    outside = {name: value for name, value in pool.spec if name in NOT_IN_RELEASE}
    return parse(PoolSpec, json.loads(text), "spec").model_copy(update=outside)


def is_only_a_restart(releases: ReleaseHistory, uid: str, installation: Installation) -> bool:
    """Whether `kubectl durable restart` is all that lies between the two releases."""
    current = _verified(releases.current, uid, installation)
    previous = _verified(releases.previous, uid, installation)
    if current is None or previous is None:
        return False
    restarted = {"podTemplate": {"metadata": {"annotations": {RESTART_ANNOTATION: "any time"}}}}
    return bool(merge(json.loads(current), restarted) == merge(json.loads(previous), restarted))


def sign_again(signed: str, old_uid: str, uid: str, installation: Installation) -> str:
    """For a pool that has been restored with a new uid. Empty unless we signed it for the old."""
    text = _verified(signed, old_uid, installation)
    return "" if text is None else _signature(text, uid, installation) + text


def _verified(signed: str, uid: str, installation: Installation) -> str | None:
    signature = signed[:32]
    text = signed[32:]
    expected = _signature(text, uid, installation)
    return text if hmac.compare_digest(signature.encode(), expected.encode()) else None


def _signature(text: str, uid: str, installation: Installation) -> str:
    return installation.derive("release", uid, text)[:32]
