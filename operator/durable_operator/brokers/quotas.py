"""Which namespaces use too much of a shared Redis's memory.

The model. A namespace that is over its quota is *held*: its engine's login loses the right to add
a task. Nothing is ever removed, so a namespace with no pool keeps what it has taken. A quota must
therefore stop each namespace while there is still room for the next.

So a quota shrinks as Redis fills, as a network switch's dynamic thresholds do: a namespace may
have twice the memory that is still free below 90% of maxmemory. That holds the largest first. One
that floods an empty server is held at 60% of it, a second at 20%, and a third at 7%.

The guarantees:

- A namespace is never held below an equal share of half of maxmemory, whoever has filled Redis.
- A namespace with a maxMemory has that quota, and no other.
- The only namespace of a server is not held, unless it has a maxMemory.
- A held namespace is let go at 80% of its quota, so that its login is not rewritten at each job.
"""

from collections.abc import Collection, Mapping

from durable_operator.brokers.occupancy import MemoryUse, Occupancy

_CEILING = 0.9  # of maxmemory. The rest is for results, and for what arrives before a hold begins.
_TIMES_FREE = 2
_SHARED_EQUALLY = 0.5  # of maxmemory
_RELEASE_AT = 0.8  # of the quota

_WATCH_FROM = 0.5  # of maxmemory. Below this, no quota that shrinks can have been reached.
_STEP = 0.03  # of maxmemory
_MIN_STEP_BYTES = 2**20


def shared_quota(occupancy: Occupancy, memory: MemoryUse) -> float | None:
    """The bytes that a namespace with no maxMemory may have now. None if there is no limit."""
    count = len(occupancy.occupants) + occupancy.neighbours
    if count < 2 or not memory.maximum:
        return None
    free = _CEILING * memory.maximum - memory.used
    return max(_TIMES_FREE * free, _SHARED_EQUALLY * memory.maximum / count)


def over_quota(
    occupancy: Occupancy, memory: MemoryUse, used: Mapping[str, int], before: Collection[str]
) -> frozenset[str]:
    """`used` is by namespace, and `before` is the last answer."""
    shared = shared_quota(occupancy, memory)
    over = set()
    for each in occupancy.occupants:
        name = each.address.namespace
        quota = shared if each.max_bytes is None else each.max_bytes
        if quota is not None and used.get(name, 0) > quota * (_RELEASE_AT if name in before else 1):
            over.add(name)
    return frozenset(over)


def may_have_crossed_shared(occupancy: Occupancy, memory: MemoryUse, growth: int) -> bool:
    """`growth` is that of Redis's total since the namespaces were last measured."""
    is_filling = memory.used > _WATCH_FROM * memory.maximum
    has_moved = abs(growth) > _STEP * memory.maximum
    return is_filling and has_moved and shared_quota(occupancy, memory) is not None


def may_have_crossed_fixed(
    occupancy: Occupancy, used: Mapping[str, int], held: Collection[str], growth: int
) -> bool:
    """Whether a namespace with a maxMemory may have to be held, or let go."""
    for each in occupancy.occupants:
        if each.max_bytes is None:
            continue
        size = used.get(each.address.namespace, 0)
        if each.address.namespace in held:
            moved, distance = -growth, size - _RELEASE_AT * each.max_bytes
        else:
            moved, distance = growth, each.max_bytes - size
        if moved > max(distance, _MIN_STEP_BYTES):
            return True
    return False
