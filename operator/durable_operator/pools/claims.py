"""Which pool holds each queue. The cost of a claim does not depend on the number of pools."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from durable_operator.model.identity import Access
from durable_operator.model.objects import Key
from durable_operator.model.problems import Problem


class QueueName(NamedTuple):
    broker: str
    queue: str


def queues_of(access: Access | None) -> dict[QueueName, str]:
    """Each queue that no other pool may serve, with the step or workflow that is queued there."""
    if access is None:
        return {}
    layout = access.layout
    return {
        QueueName(access.broker, layout.task_queue(token)): name
        for name in access.names
        for token in layout.exclusive_tokens(name)
    }


class QueueClaims:
    """A pool keeps a queue for as long as it serves it. Another pool that wants it must wait.

    `on_change` is given the pools that should claim again, because a queue has changed hands.
    """

    def __init__(self, on_change: Callable[[Collection[Key]], None]) -> None:
        self._on_change = on_change
        self._holders: dict[QueueName, Key] = {}
        self._held: dict[Key, set[QueueName]] = {}
        self._wanted: dict[Key, Mapping[QueueName, str]] = {}
        self._wanted_by: dict[QueueName, set[Key]] = defaultdict(set)

    def claim(
        self, pool: Key, wanted: Mapping[QueueName, str], serving: Collection[QueueName] = ()
    ) -> Problem | None:
        """Gives the pool all that its spec wants, or else none of it that it does not have.

        Either way it keeps what its Deployment is still `serving`, if no other pool has any of
        that, and it lets the rest go.
        """
        self._want(pool, wanted)
        if self._rivals(pool) and (ring := self._ring_of(pool)):
            self._exchange(ring)
        rivals = self._rivals(pool)
        is_free = all(self._holders.get(queue, pool) == pool for queue in serving)
        kept = set(serving) if is_free else set()
        self._hold(pool, kept if rivals else kept.union(wanted))
        if not rivals:
            return None
        queue, rival = next(iter(rivals.items()))
        return Problem(
            "QueueConflict",
            f"Pool {rival} already serves the queue of {wanted[queue]}. Remove that name from one "
            "of them, or give one a partition.",
        )

    def holds(self, pool: Key, queues: Collection[QueueName]) -> bool:
        return self._held.get(pool, set()).issuperset(queues)

    def _rivals(self, pool: Key) -> dict[QueueName, Key]:
        """The queues that the pool wants and another holds."""
        holders = ((queue, self._holders.get(queue, pool)) for queue in self._wanted.get(pool, ()))
        return {queue: holder for queue, holder in holders if holder != pool}

    def _ring_of(self, pool: Key) -> set[Key]:
        """The pools that would wait for each other for ever, as when two swap their steps.

        Each of them waits, and only for queues that their holders' specs have given up.
        """
        ring, unvisited = {pool}, [pool]
        while unvisited:
            rivals = self._rivals(unvisited.pop())
            if not rivals or any(q in self._wanted.get(each, ()) for q, each in rivals.items()):
                return set()
            unvisited += set(rivals.values()) - ring
            ring.update(rivals.values())
        return ring

    def _exchange(self, ring: set[Key]) -> None:
        for pool in ring:
            self._hold(pool, self._held.get(pool, set()).intersection(self._wanted[pool]))
        for pool in sorted(ring):
            if not self._rivals(pool):
                self._hold(pool, set(self._wanted[pool]))
        self._on_change(ring)

    def _want(self, pool: Key, wanted: Mapping[QueueName, str]) -> None:
        before = self._wanted.pop(pool, {})
        for queue in before.keys() - wanted.keys():
            self._wanted_by[queue].discard(pool)
            if not self._wanted_by[queue]:
                del self._wanted_by[queue]
        for queue in wanted.keys() - before.keys():
            self._wanted_by[queue].add(pool)
        if wanted:
            self._wanted[pool] = wanted

    def _hold(self, pool: Key, queues: set[QueueName]) -> None:
        before = self._held.pop(pool, set())
        if queues:
            self._held[pool] = queues
        self._holders.update(dict.fromkeys(queues - before, pool))
        for queue in before - queues:
            del self._holders[queue]
        if waiting := {
            each for queue in before - queues for each in self._wanted_by.get(queue, ())
        }:
            self._on_change(waiting)
