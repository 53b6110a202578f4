"""A release is the part of a pool's spec that makes its pods.

A guarded pool's Deployment carries its own release in a signed annotation. So after the spec has
changed, any leader can still make the stable release's pod template, as it must when the password
is rotated. A Rolling pool has no such annotation, but the leader remembers its release, so that
one edit can both switch to Guarded and bring a new release.
"""

import hmac
import json
from hashlib import sha256

from durable_operator.api.pool import PoolSpec
from durable_operator.model.identity import Installation
from durable_operator.model.objects import Pool
from durable_operator.model.parsing import parse

# A change to one of these takes effect at once, on whichever release is running.
_NOT_IN_RELEASE = frozenset({"scaling", "suspend", "rollout", "limits"})
MAX_RELEASE_BYTES = 2**17  # half of what Kubernetes allows for all of an object's annotations


def revision(spec: PoolSpec) -> str:
    return sha256(_text(spec).encode()).hexdigest()[:10]


def sign(pool: Pool, installation: Installation) -> str:
    """Empty for a release that is too large to keep."""
    text = _text(pool.spec)
    return (
        _signature(text, pool.meta.uid, installation) + text
        if len(text) <= MAX_RELEASE_BYTES
        else ""
    )


def spec_with(signed: str, pool: Pool, installation: Installation) -> PoolSpec | None:
    """The pool's spec with that release in the place of its own, if we signed it for this pool."""
    if (text := _verified(signed, pool.meta.uid, installation)) is None:
        return None
    outside = {name: value for name, value in pool.spec if name in _NOT_IN_RELEASE}
    return parse(PoolSpec, json.loads(text), "spec").model_copy(update=outside)


def sign_again(signed: str, old_uid: str, uid: str, installation: Installation) -> str:
    """For a pool that has been restored with a new uid. Empty unless we signed it for the old."""
    text = _verified(signed, old_uid, installation)
    return "" if text is None else _signature(text, uid, installation) + text


def _verified(signed: str, uid: str, installation: Installation) -> str | None:
    signature = signed[:32]
    text = signed[32:]
    expected = _signature(text, uid, installation)
    return text if hmac.compare_digest(signature.encode(), expected.encode()) else None


def _text(spec: PoolSpec) -> str:
    """Defaults are left out, so that a new field does not change every pool's revision."""
    fields = spec.model_dump(by_alias=True, exclude=set(_NOT_IN_RELEASE), exclude_defaults=True)
    return json.dumps(fields, separators=(",", ":"))


def _signature(text: str, uid: str, installation: Installation) -> str:
    return installation.derive("release", uid, text)[:32]
