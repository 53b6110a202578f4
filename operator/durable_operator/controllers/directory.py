"""What the two controllers tell each other: each broker's state, and the pools that use it."""

from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache

from durable_operator.brokers.grants import Denied, Undecided
from durable_operator.brokers.resolved import BrokerBinding, ResolvedBroker
from durable_operator.cluster.cache import Cache
from durable_operator.model.identity import Access
from durable_operator.model.objects import Key
from durable_operator.model.problems import Problem
from durable_operator.stores.store import Store
from durable_pools.queues.layouts import layout_of
from durable_pools.wire.names import Address

BrokerNamespace = tuple[str, str]  # a broker, and one of its engine namespaces


class BrokerDirectory:
    """The broker controller writes `resolved` and `stores`. The pool controller calls `depend`."""

    def __init__(self, cache: Cache) -> None:
        self._brokers = cache.brokers.items
        self._uses: dict[Key, frozenset[BrokerNamespace]] = {}
        self._pools: dict[str, dict[str, set[Key]]] = defaultdict(lambda: defaultdict(set))
        self.resolved: dict[str, ResolvedBroker] = {}
        self.stores: dict[str, Store] = {}

    def bind(self, use: BrokerNamespace, asking: str) -> BrokerBinding | Denied | Undecided | None:
        """None while the broker is still being looked at, which takes some seconds at most."""
        broker, namespace = use
        if resolved := self.resolved.get(broker):
            return None if namespace in resolved.unplaced else resolved.bind(namespace, asking)
        found = self._brokers.get(Key("", broker))
        if found and found.meta.deleted is None:
            return None
        return ResolvedBroker.missing(broker).bind(namespace, asking)

    def over_quota(self, access: Access) -> Problem | None:
        resolved = self.resolved.get(access.broker)
        return resolved.over_quota.get(access.address.namespace) if resolved else None

    def other_channels(self, access: Access, asking: str) -> frozenset[str]:
        """The control channels that these pods listen on and are granted, besides their own."""
        binding = self.bind((access.broker, access.address.namespace), asking)
        if not (isinstance(binding, BrokerBinding) and binding.other_channels):
            return frozenset()
        return binding.other_channels & _channels_of(access.address)

    def depend(self, pool: Key, uses: frozenset[BrokerNamespace]) -> None:
        """The pool is to be reconciled whenever one of these changes."""
        before = self._uses.pop(pool, frozenset())
        if uses:
            self._uses[pool] = uses
        for broker, namespace in uses - before:
            self._pools[broker][namespace].add(pool)
        for broker, namespace in before - uses:
            by_namespace = self._pools[broker]
            by_namespace[namespace].remove(pool)
            if not by_namespace[namespace]:
                del by_namespace[namespace]
            if not by_namespace:
                del self._pools[broker]

    def dependents(self, broker: str, namespaces: Collection[str] | None = None) -> set[Key]:
        """Of these engine namespaces, or of all the broker's."""
        by_namespace = self._pools.get(broker, {})
        chosen = by_namespace if namespaces is None else namespaces
        return {pool for namespace in chosen for pool in by_namespace.get(namespace, ())}


@lru_cache(maxsize=4096)
def _channels_of(address: Address) -> frozenset[str]:
    layout = layout_of(address)
    groups = layout.groups("any")  # the channels do not depend on the step's name
    return frozenset(each.channel for group in groups for each in layout.control_sources(group))
