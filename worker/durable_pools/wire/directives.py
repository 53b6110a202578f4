"""What the operator tells a pool's running workers, so that a change needs no new pods.

The operator writes one document under `Layout.directives_key`, and each worker reads it before its
first claim and every second after that. A worker that finds none keeps the last one that it read,
so a store that has lost its data lifts no limit. To take directives back, write empty ones.

The operator and a worker may be of different versions. So a reader ignores fields that it does
not know, and each new field needs a default that means "as before".
"""

from msgspec import Struct, json, structs

from durable_pools.wire.limits import LimitOverride
from durable_pools.wire.share import Share

MAX_DIRECTIVES_BYTES = 2**20  # a larger document is not read


class Directives(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    limits: tuple[LimitOverride, ...] = ()
    share: Share | None = None
    on_probation: frozenset[str] = frozenset()  # steps of a release that may yet be rolled back
    # By step: the input's fields that a new release no longer reads. See input_fields.py.
    dropped_fields: dict[str, tuple[str, ...]] = {}
    # The image of each pod, by the name of its release or, where that does not tell, by its own.
    images: dict[str, str] = {}
    is_over_quota: bool = False  # the namespace is, so the pool keeps few records of failures

    @property
    def affects_steps(self) -> bool:
        """False if all that they have is for the records of failures."""
        return structs.replace(self, images={}, is_over_quota=False) != Directives()

    def to_wire(self) -> bytes:
        return json.encode(self)

    @classmethod
    def from_wire(cls, data: bytes) -> "Directives":
        """Raises ValueError."""
        if len(data) > MAX_DIRECTIVES_BYTES:
            raise ValueError(f"it is over {MAX_DIRECTIVES_BYTES} bytes")
        try:
            return json.decode(data, type=cls)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
