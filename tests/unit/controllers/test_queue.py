import asyncio
from itertools import pairwise

import pytest

from durable_operator.controllers.queue import KeyedQueue

pytestmark = pytest.mark.looptime


def clock():
    return asyncio.get_running_loop().time()


async def drain(queue, least_urgent=None):
    """The keys that can be had now, each marked done."""
    keys = []
    while True:
        try:
            async with asyncio.timeout(0.001):
                keys.append(await queue.get(least_urgent))
        except TimeoutError:
            return keys
        queue.done(keys[-1])


async def test_urgent_keys_go_first_and_a_key_added_again_keeps_its_place():
    queue = KeyedQueue(2)
    for key, priority in [("a", 1), ("b", 1), ("c", 1), ("a", 1), ("d", 0), ("c", 0), ("d", 1)]:
        queue.add(key, priority)
    assert await drain(queue, least_urgent=0) == ["d", "c"]
    assert await drain(queue) == ["a", "b"]


async def test_a_key_added_while_it_is_worked_on_comes_again_only_afterwards():
    queue = KeyedQueue(1)
    queue.add("a", 0)
    await queue.get()
    queue.add("a", 0)
    assert await drain(queue) == []
    queue.done("a")
    assert await drain(queue) == ["a"]


async def test_a_failing_key_backs_off_further_each_time_and_delays_no_other():
    queue, times = KeyedQueue(1), []
    queue.add("bad", 0)
    for _ in range(9):
        assert await queue.get() == "bad"
        times.append(clock())
        queue.failed("bad")
        queue.add("bad", 0)  # news of it is no reason to hurry
        queue.add("good", 0)
        assert (await queue.get(), clock()) == ("good", times[-1])
        queue.done("good")
    assert [b - a for a, b in pairwise(times)] == [0.25, 0.5, 1, 2, 4, 8, 10, 10]


async def test_success_or_a_mend_ends_the_backoff():
    queue = KeyedQueue(1)
    queue.add("a", 0)
    for _ in range(5):
        await queue.get()
        queue.failed("a")
    queue.end_backoff("a")
    assert await drain(queue) == ["a"]
    queue.add("a", 0)
    await queue.get()
    assert queue.failed("a") == 1


async def test_of_several_delays_the_earliest_counts():
    queue, began = KeyedQueue(1), clock()
    for delay in (30, 5, 60):
        queue.add_after("a", 0, delay)
    assert (await queue.get(), clock() - began) == ("a", 5)
    queue.done("a")
    await asyncio.sleep(100)
    assert await drain(queue) == []


async def test_a_resting_key_waits_out_its_rest():
    queue, began = KeyedQueue(1), clock()
    queue.add("a", 0)
    queue.done(await queue.get(), rest=3)
    queue.add("a", 0)
    assert (await queue.get(), clock() - began) == ("a", 3)
