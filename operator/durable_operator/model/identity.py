"""The names and passwords of this installation's Redis users, and the rights of each pool.

Passwords are derived from one secret key, so a Secret that is deleted or edited can be made again
exactly, and an old pod's password is known without being stored.
"""

import hmac
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from typing import Any

from durable_operator.model.objects import Json, Key
from durable_pools.queues.layout import Layout
from durable_pools.queues.layouts import layout_of
from durable_pools.wire.names import Address

# The fields of Access and of Address that are always in a signed access. Any other is written only
# when it differs from its default. The signed access is in the pod template, so a new field that
# was always written would roll every pod.
_ALWAYS_SIGNED = frozenset(
    {
        *("broker", "user", "pool_uid", "address", "database", "steps", "workflows"),
        *("drain_timeout", "generation", "starts_runs"),
        *("transport", "prefix", "namespace", "partition", "key_prefix", "control_prefix"),
    }
)


@dataclass(frozen=True, kw_only=True)
class Access:
    """What the pods of one release need of the store.

    Each pod carries it in a signed annotation, so that a draining pod keeps its rights after its
    pool's spec has changed.
    A new field needs a default, since the pods that are already running lack it.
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

    @cached_property
    def layout(self) -> Layout:
        return layout_of(self.address)

    @property
    def rights(self) -> set[str]:
        rights = self.layout.worker_rights(self.steps, self.workflows)
        return rights | self.layout.tenant_rights() if self.starts_runs else rights

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.steps, *self.workflows)

    @cached_property
    def groups_by_name(self) -> Mapping[str, tuple[str, ...]]:
        """Names such as a:b and a-b have the same groups. Only the first of those is kept."""
        first = {self.layout.groups(name): name for name in reversed(self.names)}
        return {name: groups for groups, name in reversed(first.items())}

    @cached_property
    def queues_by_name(self) -> Mapping[str, tuple[str, ...]]:
        """The task queue of each group in `groups_by_name`."""
        queue_of = self.layout.task_queue
        return {name: tuple(map(queue_of, each)) for name, each in self.groups_by_name.items()}

    def task_queues(self) -> dict[str, str]:
        """Each queue that it serves, with the step or workflow that is queued there."""
        layout = self.layout
        return {layout.task_queue(t): name for name in self.names for t in layout.groups(name)}


@dataclass(frozen=True, slots=True, kw_only=True)
class Installation:
    """The id and the secret key that are made when the operator first runs in a cluster."""

    id: str
    key: bytes = field(repr=False)

    def user_prefix(self, broker: str) -> str:
        """No Kubernetes name has an underscore, so no two brokers' prefixes overlap."""
        return f"dp_{self.id}_{broker}_"

    def pool_user(self, broker: str, pool: Key, uid: str) -> str:
        return f"{self.user_prefix(broker)}pool_{pool.namespace}_{pool.name}_{uid[:8]}"

    def engine_user(self, broker: str, namespace: str, revision: int | None = None) -> str:
        """An engine's first user has no revision in its name, and each later one has."""
        ending = "" if revision is None else f"_r{revision}"
        return f"{self.user_prefix(broker)}engine_{namespace}{ending}"

    def derive(self, *parts: object) -> str:
        return hmac.new(self.key, json.dumps(parts).encode(), "sha256").hexdigest()

    def pool_password(self, access: Access, generation: int) -> str:
        return self.derive("pool", access.user, access.pool_uid, generation)

    def sign(self, access: Access, namespace: str) -> str:
        text = json.dumps(_signed_fields(access), separators=(",", ":"), sort_keys=True)
        return f"{self.derive('access', namespace, text)[:32]}{text}"

    def verify(self, signed: str, pool: Key) -> Access | None:
        """The access, if it is one that we signed for a pool of this name.

        Anyone who can make a pod can write its annotations, so an unsigned one is not trusted.
        """
        signature = signed[:32]
        text = signed[32:]
        expected = self.derive("access", pool.namespace, text)[:32]
        if not hmac.compare_digest(signature.encode(), expected.encode()):
            return None
        values = _known_fields(Access, json.loads(text))
        values["address"] = Address(**_known_fields(Address, values["address"]))
        values |= {name: tuple(each) for name, each in values.items() if isinstance(each, list)}
        access = Access(**values)
        return access if owner_of(access.user) == pool else None


def broker_of(user: str) -> str:
    """The broker whose prefix one of our Redis users has."""
    return user.split("_", 3)[2]


def engine_namespace_of(user: str) -> str | None:
    """None unless this is an engine's user."""
    match user.split("_"):
        case [_, _, _, "engine", namespace, *_]:
            return namespace
    return None


def owner_of(user: str) -> Key:
    """The pool that one of our Redis users is for, or else the broker that it belongs to."""
    match user.split("_"):
        case [_, _, _, "pool", namespace, name, _]:
            return Key(namespace, name)
        case _:
            return Key("", broker_of(user))


def _signed_fields(thing: Any) -> Json:
    signed = {}
    for each in fields(thing):
        value = getattr(thing, each.name)
        if each.name in _ALWAYS_SIGNED or value != each.default:
            signed[each.name] = _signed_fields(value) if is_dataclass(value) else value
    return signed


def _known_fields(kind: Any, values: Json) -> Json:
    """After a downgrade, pods may carry fields that this release does not have."""
    return {each.name: values[each.name] for each in fields(kind) if each.name in values}
