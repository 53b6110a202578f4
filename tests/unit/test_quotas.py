"""Who is over a quota. Sizes are percentages of maxmemory."""

import pytest

from durable_operator.api.broker import Grant
from durable_operator.brokers.occupancy import MemoryUse, Occupancy, Occupant
from durable_operator.brokers.quotas import over_quota
from durable_pools.wire.names import Address


def over(used, other=0, before=(), fixed=None, neighbours=0, maximum=100):
    occupants = tuple(
        Occupant(address=Address(namespace=x), database=0, max_bytes=(fixed or {}).get(x))
        for x in used
    )
    memory = MemoryUse(used=other + sum(used.values()), maximum=maximum)
    return over_quota(Occupancy(occupants=occupants, neighbours=neighbours), memory, used, before)


@pytest.mark.parametrize(
    ("used", "options", "expected"),
    [
        ({"a": 55, "b": 1}, {}, ""),
        ({"a": 61, "b": 1}, {}, "a"),
        ({"a": 57, "b": 1}, {"before": "a"}, "a"),
        ({"a": 50, "b": 1}, {"before": "a"}, ""),
        # The largest goes first, though b is far above an equal share too.
        ({"a": 55, "b": 12}, {"neighbours": 98}, "a"),
        ({"a": 2, "b": 3}, {"other": 94}, ""),
        ({"a": 99}, {}, ""),
        ({"a": 70}, {"neighbours": 1}, "a"),
        ({"a": 99, "b": 1}, {"maximum": 0}, ""),
        ({"a": 11}, {"fixed": {"a": 10}, "maximum": 0}, "a"),
        ({"a": 70, "b": 1}, {"fixed": {"a": 80}}, ""),
    ],
)
def test_who_is_over_quota(used, options, expected):
    assert over(used, **options) == set(expected)


@pytest.mark.parametrize("count", [2, 3, 4, 10, 100])
@pytest.mark.parametrize("together", [True, False])
def test_floods_that_nothing_drains_leave_room_for_the_last_namespace(count, together):
    used, held = dict.fromkeys((f"n{n}" for n in range(count)), 0), set()
    flooders = list(used)[: count - 1 if together else min(count - 1, 3)]
    while free := [name for name in flooders if name not in held]:
        for name in free if together else free[:1]:
            used[name] += 1 / len(free) if together else 1
        held = over(used, before=held)
    assert (sum(used.values()) < 97, held) == (True, set(flooders))


def test_a_size_is_read_as_kubernetes_reads_it():
    sizes = [Grant(name="a", maxMemory=x).max_bytes for x in ("1.5Gi", "256Mi", "2M", None)]
    assert sizes == [3 * 2**29, 2**28, 2_000_000, None]
