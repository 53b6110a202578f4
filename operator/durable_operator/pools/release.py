"""A release is the part of a pool's spec that makes its pods.

A guarded pool's Deployment carries its own release, signed. So when the spec has moved on, any
leader can make the stable release's pods again, as it must for a new password. The leader remembers
the other pools' releases, so that one edit can both ask for Guarded and bring a new release.
"""

import hmac
import json
from hashlib import sha256

from durable_operator.api.pool import PoolSpec
from durable_operator.model.identity import Installation
from durable_operator.model.objects import Pool
from durable_operator.model.parsing import parse

# A change to one of these takes effect at once, on whichever release is running.
_OUTSIDE = frozenset({"scaling", "suspend", "rollout", "limits"})
MAX_RELEASE_BYTES = 2**17  # half of what Kubernetes allows for all of an object's annotations


def revision(spec: PoolSpec) -> str:
    return sha256(_text(spec).encode()).hexdigest()[:10]


def sign(pool: Pool, installation: Installation) -> str:
    """Empty for a release that is too large to keep."""
    text = _text(pool.spec)
    return _signature(text, pool, installation) + text if len(text) <= MAX_RELEASE_BYTES else ""


def spec_with(signed: str, pool: Pool, installation: Installation) -> PoolSpec | None:
    """The pool's spec with that release in the place of its own, if we signed it for this pool."""
    signature, text = signed[:32], signed[32:]
    if not hmac.compare_digest(signature.encode(), _signature(text, pool, installation).encode()):
        return None
    outside = {name: value for name, value in pool.spec if name in _OUTSIDE}
    return parse(PoolSpec, json.loads(text), "spec").model_copy(update=outside)


def _text(spec: PoolSpec) -> str:
    """Defaults are left out, so that a new field does not change every pool's revision."""
    fields = spec.model_dump(by_alias=True, exclude=set(_OUTSIDE), exclude_defaults=True)
    return json.dumps(fields, separators=(",", ":"))


def _signature(text: str, pool: Pool, installation: Installation) -> str:
    return installation.derive("release", pool.meta.uid, text)[:32]
