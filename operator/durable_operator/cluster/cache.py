"""What the operator knows of the cluster. Watches, listings and its own writes all feed it."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any, Generic, Protocol, TypeVar

from pydantic import ValidationError

from durable_operator.api.base import MANAGED_LABEL, POOL_LABEL
from durable_operator.cluster import client
from durable_operator.cluster.client import Resource
from durable_operator.plan.objects import (
    ACCESS_ANNOTATION,
    Broker,
    Deployment,
    Json,
    Key,
    Meta,
    Namespace,
    Pod,
    Pool,
    Secret,
)

log = logging.getLogger(__name__)

_OURS = ",".join(f"{label}={value}" for label, value in MANAGED_LABEL.items())


class HasMeta(Protocol):
    @property
    def meta(self) -> Meta: ...


T = TypeVar("T", bound=HasMeta)


class Store(Generic[T]):
    """The objects of one kind. News of an older version than the one held is ignored."""

    def __init__(
        self,
        resource: Resource,
        read: Callable[[Json], T],
        on_change: Callable[[T | None, T | None], None],
        selector: str = "",
    ) -> None:
        self.resource = resource
        self.selector = selector
        self.items: dict[Key, T] = {}
        self.unreadable: set[Key] = set()
        self._read = read
        self._on_change = on_change
        self._versions: dict[Key, int] = {}  # of deleted objects too, until the next listing
        self._listed = 0

    def put(self, body: Json) -> None:
        key, version = Key.of(body), int(body["metadata"]["resourceVersion"])
        if version <= self._versions.get(key, self._listed):
            return
        self._versions[key] = version
        try:
            new = self._read(body)
        except ValidationError as error:
            log.error(
                "%s %s does not fit this operator's CRD: %s", self.resource.plural, key, error
            )
            self.unreadable.add(key)
            return
        self.unreadable.discard(key)
        old, self.items[key] = self.items.get(key), new
        if new != old:
            self._on_change(old, new)

    def drop(self, key: Key, version: int) -> None:
        if version >= self._versions.get(key, 0):
            self._versions[key] = version
            self.unreadable.discard(key)
            if (old := self.items.pop(key, None)) is not None:
                self._on_change(old, None)

    def forget(self, key: Key) -> None:
        """We have deleted it."""
        self.drop(key, self._versions.get(key, 0))

    def prune(self, present: Collection[Key], version: int) -> None:
        """Drop what a whole listing at `version` lacked: a watch can miss a deletion."""
        for key in [
            key for key, seen in self._versions.items() if key not in present and seen <= version
        ]:
            self.drop(key, version)
            del self._versions[key]
        self._listed = version


class Cache:
    """`dirty` pools need a new plan. `restructured` means that grants or users may have changed."""

    def __init__(self) -> None:
        self.changed = asyncio.Event()
        self.dirty: set[Key] = set()
        self.restructured = True
        self.pods_of: dict[Key, dict[str, Pod]] = defaultdict(dict)
        self.pools = Store(client.POOLS, Pool.of, self._pool_changed)
        self.brokers = Store(client.BROKERS, Broker.of, self.restructure)
        self.namespaces = Store(client.NAMESPACES, Namespace.of, self.restructure)
        self.deployments = Store(client.DEPLOYMENTS, Deployment.of, self._child_changed, _OURS)
        self.secrets = Store(client.SECRETS, Secret.of, self._child_changed, _OURS)
        self.pods = Store(client.PODS, Pod.of, self._pod_changed, _OURS)

    @property
    def stores(self) -> tuple[Store[Any], ...]:
        return self.pools, self.brokers, self.namespaces, self.deployments, self.secrets, self.pods

    def mark(self, *pools: Key) -> None:
        self.dirty.update(pools)
        self.changed.set()

    def restructure(self, *_: object) -> None:
        self.restructured = True
        self.changed.set()

    def _pool_changed(self, old: Pool | None, new: Pool | None) -> None:
        self.restructure()
        self.mark(*(each.meta.key for each in (old, new) if each))

    def _child_changed(self, old: HasMeta | None, new: HasMeta | None) -> None:
        for meta in (each.meta for each in (old, new) if each):
            if POOL_LABEL in meta.labels:
                self.mark(Key(meta.key.namespace, meta.labels[POOL_LABEL]))
            else:  # an engine's Secret
                self.restructure()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old:
            del self.pods_of[old.pool][old.name]
            if not self.pods_of[old.pool]:
                del self.pods_of[old.pool]
        if new:
            self.pods_of[new.pool][new.name] = new
        self._child_changed(old, new)
        before, after = (
            pod and not pod.finished and pod.annotations.get(ACCESS_ANNOTATION)
            for pod in (old, new)
        )
        if before != after:
            self.restructure()
