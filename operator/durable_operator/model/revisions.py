"""Which part of a pool's spec is its release, and the revision that names it."""

import json
from hashlib import sha256

from durable_operator.api.pool import PoolSpec

# A change to one of these takes effect at once, on whichever release is running.
NOT_IN_RELEASE = frozenset({"scaling", "suspend", "rollout", "limits"})


def release_text(spec: PoolSpec) -> str:
    """Defaults are left out, so that a new field does not change every pool's revision."""
    fields = spec.model_dump(by_alias=True, exclude=set(NOT_IN_RELEASE), exclude_defaults=True)
    return json.dumps(fields, separators=(",", ":"))


def revision_of_text(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:10]
