"""Which pool serves each queue. A reservation costs the same however many pools there are."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache

from durable_operator.model.identity import Access
from durable_operator.model.objects import Key
from durable_operator.model.problems import Problem
from durable_operator.reasons import Reason


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueName:
    broker: str
    queue: str


@lru_cache(maxsize=4096)
def queues_of(access: Access | None) -> Mapping[QueueName, str]:
    """Each queue that no other pool may serve, with the step or workflow that is queued there."""
    if access is None:
        return {}
    layout = access.layout
    return {
        QueueName(broker=access.broker, queue=layout.task_queue(group)): name
        for name in access.names
        for group in layout.exclusive_groups(name)
    }


class QueueReservations:
    """A pool keeps a queue for as long as it serves it. Another pool that wants it must wait.

    `on_change` is given the pools that should reserve again, because a queue has changed hands.
    """

    def __init__(self, on_change: Callable[[Collection[Key]], None]) -> None:
        self._on_change = on_change
        self._holders: dict[QueueName, Key] = {}
        self._held: dict[Key, set[QueueName]] = {}
        self._wanted: dict[Key, Mapping[QueueName, str]] = {}
        self._wanted_by: dict[QueueName, set[Key]] = defaultdict(set)

    def reserve(
        self, pool: Key, wanted: Mapping[QueueName, str], serving: Collection[QueueName] = ()
    ) -> Problem | None:
        """Gives the pool every queue that its spec wants or, if any is taken, no new queue.

        Either way the pool keeps the queues that its Deployment is still `serving`, unless another
        pool has one of them. It gives up any others.
        """
        is_settled = wanted.keys() == self._held.get(pool, set()) and self.holds(pool, serving)
        if is_settled and self._wanted.get(pool) == wanted:
            return None  # as at almost every reconcile
        self._want(pool, wanted)
        if self._conflicts(pool) and (cycle := self._cycle_of(pool)):
            self._exchange(cycle)
        conflicts = self._conflicts(pool)
        is_free = all(self._holders.get(queue, pool) == pool for queue in serving)
        kept = set(serving) if is_free else set()
        self._hold(pool, kept if conflicts else kept.union(wanted))
        if not conflicts:
            return None
        queue, holder = next(iter(conflicts.items()))
        return Problem(
            reason=Reason.QUEUE_CONFLICT,
            message=f"Pool {holder} already serves the queue of {wanted[queue]}. Remove that name "
            "from one of them, or give one a partition.",
        )

    def holds(self, pool: Key, queues: Collection[QueueName]) -> bool:
        return self._held.get(pool, set()).issuperset(queues)

    def _conflicts(self, pool: Key) -> dict[QueueName, Key]:
        """The queues that the pool wants and another holds."""
        holders = ((queue, self._holders.get(queue, pool)) for queue in self._wanted.get(pool, ()))
        return {queue: holder for queue, holder in holders if holder != pool}

    def _cycle_of(self, pool: Key) -> set[Key]:
        """The pools that are deadlocked with this one, as when two pools swap their steps.

        Each of them waits, and only for queues that the holder's own spec no longer wants.
        """
        cycle = {pool}
        unvisited = [pool]
        while unvisited:
            conflicts = self._conflicts(unvisited.pop())
            if not conflicts or any(
                q in self._wanted.get(each, ()) for q, each in conflicts.items()
            ):
                return set()
            unvisited += set(conflicts.values()) - cycle
            cycle.update(conflicts.values())
        return cycle

    def _exchange(self, cycle: set[Key]) -> None:
        for pool in cycle:
            self._hold(pool, self._held.get(pool, set()).intersection(self._wanted[pool]))
        for pool in sorted(cycle):
            if not self._conflicts(pool):
                self._hold(pool, set(self._wanted[pool]))
        self._on_change(cycle)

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
