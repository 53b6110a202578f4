"""What the operator knows of the cluster. Watches, listings and its own writes all feed it."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, Generic, Protocol, TypeVar

from durable_operator.api.base import MANAGED_LABEL
from durable_operator.cluster import client
from durable_operator.cluster.client import Resource
from durable_operator.model.objects import (
    Deployment,
    DurableBroker,
    Json,
    Key,
    KubernetesNamespace,
    Meta,
    Node,
    Pod,
    Pool,
    Secret,
    Unreadable,
)
from durable_operator.model.parsing import InvalidField
from durable_operator.model.problems import Problem, internal_error
from durable_operator.reasons import Reason

log = logging.getLogger(__name__)

_OURS = ",".join(f"{label}={value}" for label, value in MANAGED_LABEL.items())


class HasMeta(Protocol):
    @property
    def meta(self) -> Meta: ...


T = TypeVar("T", bound=HasMeta)


class Objects(Generic[T]):
    """The objects of one kind. An update with an older resourceVersion than the last is ignored.

    Each of `listeners` is called with an object as it was and as it is, None being absent.
    """

    def __init__(self, resource: Resource, read: Callable[[Json], T], selector: str = "") -> None:
        self.resource = resource
        self.selector = selector
        self.items: dict[Key, T] = {}
        self.listeners: list[Callable[[T | None, T | None], None]] = []
        self._read = read
        self._versions: dict[Key, int] = {}  # of deleted objects too, until the next listing
        self._listed = 0  # the version of the last listing

    def put(self, body: Json) -> None:
        key = Key.of(body)
        version = int(body["metadata"]["resourceVersion"])
        if version <= self._versions.get(key, self._listed):
            return
        self._versions[key] = version
        try:
            new = self._read(body)
        except Exception:  # one odd object must not end the watch of all the others
            log.exception("%s %s cannot be read, and is ignored", self.resource.plural, key)
            return
        old = self.items.get(key)
        self.items[key] = new
        if new != old:
            self._notify(old, new)

    def drop(self, key: Key, version: int) -> None:
        if version >= self._versions.get(key, 0):
            self._versions[key] = version
            if (old := self.items.pop(key, None)) is not None:
                self._notify(old, None)

    def forget(self, meta: Meta) -> None:
        """For an object that we have deleted, without waiting for the watch to say so."""
        if meta.key in self.items and self.items[meta.key].meta.uid == meta.uid:
            self.drop(meta.key, self._versions[meta.key])

    def prune(self, present: Collection[Key], version: int) -> None:
        """Drop what a whole listing at `version` lacked, since a watch can miss a deletion."""
        for key in [
            key for key, seen in self._versions.items() if key not in present and seen <= version
        ]:
            self.drop(key, version)
            del self._versions[key]
        self._listed = version

    def _notify(self, old: T | None, new: T | None) -> None:
        for listener in self.listeners:
            listener(old, new)


class Index(Generic[T]):
    """Groups the objects of one kind, and is updated for just the one that changes."""

    def __init__(self, objects: Objects[T], group_of: Callable[[T], object]) -> None:
        self._group_of = group_of
        self.groups: dict[Any, dict[Key, T]] = defaultdict(dict)
        objects.listeners.append(self._update)

    def of(self, group: object) -> list[T]:
        return list(self.groups[group].values()) if group in self.groups else []

    def _update(self, old: T | None, new: T | None) -> None:
        if old and (group := self._group_of(old)):
            del self.groups[group][old.meta.key]
            if not self.groups[group]:
                del self.groups[group]
        if new and (group := self._group_of(new)):
            self.groups[group][new.meta.key] = new


class Cache:
    def __init__(self) -> None:
        self.pools = Objects(client.POOLS, _or_unreadable(Pool.of))
        self.brokers = Objects(client.BROKERS, _or_unreadable(DurableBroker.of))
        self.namespaces = Objects(client.NAMESPACES, KubernetesNamespace.of)
        self.nodes = Objects(client.NODES, Node.of)
        self.deployments = Objects(client.DEPLOYMENTS, Deployment.of, _OURS)
        self.secrets = Objects(client.SECRETS, Secret.of, _OURS)
        self.pods = Objects(client.PODS, Pod.of, _OURS)
        self._waking_with = Index(self.pools, lambda x: wakes_with(x) and x.meta.key.namespace)
        self.pods_by_pool = Index(self.pods, lambda pod: pod.meta.pool)
        self.pods_by_node = Index(self.pods, lambda pod: pod.node)
        self.down_nodes = Index(self.nodes, lambda node: node.is_down and node.meta.key.name)
        self.deployments_by_pool = Index(self.deployments, lambda deployment: deployment.meta.pool)
        self.secrets_by_owner = Index(self.secrets, lambda secret: secret.meta.owner)

    @property
    def kinds(self) -> tuple[Objects[Any], ...]:
        children = self.deployments, self.secrets, self.pods
        return self.pools, self.brokers, self.namespaces, self.nodes, *children

    def pools_waking_with(self, pool: Key) -> list[Key]:
        others = self._waking_with.of(pool.namespace)
        return [each.meta.key for each in others if pool.name in wakes_with(each)]


def wakes_with(pool: Pool | Unreadable) -> Sequence[str]:
    return (isinstance(pool, Pool) and pool.spec.scaling.wake_with) or ()


def _or_unreadable(read: Callable[[Json], T]) -> Callable[[Json], T | Unreadable]:
    """A pool or a broker that cannot be parsed is still kept, so that its status can say why."""

    def attempt(body: Json) -> T | Unreadable:
        try:
            return read(body)
        except InvalidField as error:
            problem = Problem(reason=Reason.INVALID_SPEC, message=str(error))
        except Exception as error:
            log.exception("%s cannot be read", Key.of(body))
            problem = internal_error(error)
        return Unreadable(meta=Meta.of(body), problem=problem, status=body.get("status", {}))

    return attempt
