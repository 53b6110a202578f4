"""The names and passwords of this installation's Redis users, and the rights of each pool.

Passwords are derived from one secret key, so a Secret that is deleted or edited can be made again
exactly, and an old pod's password is known without being stored.
"""

import hmac
import json
from dataclasses import asdict, dataclass, field
from functools import lru_cache

from durable_pools.queues.layouts import layout_of
from durable_pools.queues.redis.layout import RedisLayout
from durable_pools.wire.names import Address


@dataclass(frozen=True, slots=True)
class Access:
    """What one version of a pool's pods needs of Redis.

    Pods carry it, signed, so that a draining pod keeps its rights when its pool has moved on.
    Its fields are stored in running pods: a new one needs a default.
    """

    broker: str
    user: str
    pool_uid: str
    address: Address
    database: int
    steps: tuple[str, ...]
    workflows: tuple[str, ...]
    drain_timeout: float
    generation: int  # of the password
    starts_runs: bool = False

    @property
    def layout(self) -> RedisLayout:
        return layout_of(self.address)

    @property
    def rights(self) -> set[str]:
        rights = self.layout.worker_rights(self.steps, self.workflows)
        return rights | self.layout.tenant_rights() if self.starts_runs else rights

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.steps, *self.workflows)


@dataclass(frozen=True, slots=True)
class Installation:
    id: str
    key: bytes = field(repr=False)

    def user_prefix(self, broker: str) -> str:
        """No Kubernetes name has an underscore, so no two prefixes overlap."""
        return f"dp_{self.id}_{broker}_"

    def pool_user(self, broker: str, namespace: str, name: str, uid: str) -> str:
        return f"{self.user_prefix(broker)}pool_{namespace}_{name}_{uid[:8]}"

    def engine_user(self, broker: str, namespace: str) -> str:
        return f"{self.user_prefix(broker)}engine_{namespace}"

    def derive(self, *parts: object) -> str:
        return hmac.new(self.key, json.dumps(parts).encode(), "sha256").hexdigest()

    def pool_password(self, access: Access, generation: int) -> str:
        return self.derive("pool", access.user, access.pool_uid, generation)

    def seal(self, access: Access, namespace: str) -> str:
        text = json.dumps(asdict(access), separators=(",", ":"), sort_keys=True)
        return f"{self.derive('access', namespace, text)[:32]}{text}"

    @lru_cache(maxsize=4096)  # noqa: B019 - there is one installation for the life of the process
    def unseal(self, sealed: str, namespace: str) -> Access | None:
        """Anyone who can make a pod can write its annotations, so only our own are believed."""
        signature, text = sealed[:32], sealed[32:]
        expected = self.derive("access", namespace, text)[:32]
        if not hmac.compare_digest(signature.encode(), expected.encode()):
            return None
        fields = json.loads(text)
        lists = {name: tuple(fields[name]) for name in ("steps", "workflows")}
        return Access(**fields | lists | {"address": Address(**fields["address"])})
