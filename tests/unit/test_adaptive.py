"""The adaptive limit, on virtual time."""

import heapq
import random
from itertools import count

from durable_pools.concurrency import Adaptive
from durable_pools.supervisor.adaptive import AdaptiveConcurrency, Pressure


class Load:
    """Queues that never run dry. `duration(name, in_flight, now)` says how long a step takes."""

    def __init__(self, duration, names=("step",), most=10_000, **config):
        self.controller = AdaptiveConcurrency(Adaptive(**config))
        self.duration, self.names, self.most = duration, names, most
        self.now, self.ok, self.moves, self.limits = 0.0, lambda: True, [], []
        self._running, self._order = [], count()

    def run(self, seconds, **pressure):
        for _ in range(seconds // 2):
            tick = self.now + 2
            self._fill()
            while self._running and self._running[0][0] <= tick:
                self.now, _, name, began, crowd = heapq.heappop(self._running)
                self.controller.settled(name, self.now - began, crowd, self.ok(), self.now)
                self._fill()
            self.now = tick
            ages = {
                name: tick - began
                for _, _, name, began, _ in sorted(self._running, key=lambda r: r[3])
            }
            busiest = max(map(self._count, self.names))
            self.controller.tick(Pressure(busiest=busiest, youngest=ages, **pressure), tick)
            self._fill()
            self.limits.append(self.controller.slots)
        return self.controller.slots

    def _count(self, name):
        return sum(step[2] == name for step in self._running)

    def _fill(self):
        if (last := self.controller.last) and last not in self.moves[-1:]:
            self.moves.append(last)
        for name in self.names:
            while (running := self._count(name)) < min(self.controller.slots, self.most):
                self.controller.started(running + 1)
                ends = self.now + self.duration(name, running + 1, self.now)
                heapq.heappush(
                    self._running, (ends, next(self._order), name, self.now, running + 1)
                )


def steady(seconds):
    return lambda *_: seconds


def test_it_doubles_between_ticks_while_saturated_and_steady():
    load = Load(steady(0.1))
    assert load.run(2) == 32
    assert [move.after for move in load.moves] == [2, 4, 8, 16, 32]


def test_after_the_first_move_down_it_grows_by_the_square_root():
    load = Load(steady(0.1), max=100, start=100)
    assert load.run(2, ram_pct=85) == 80
    assert [load.run(2), load.run(2)] == [88, 97]


def test_it_does_not_grow_without_the_work_to_fill_it():
    assert Load(steady(0.1), most=3).run(60) == 4


def test_it_settles_near_what_a_downstream_can_take():
    load = Load(lambda _, running, __: 0.1 * max(1, running / 4), max=200)
    load.run(600)
    assert 4 <= min(load.limits[10:]) <= max(load.limits[10:]) <= 14


def test_queuing_shrinks_it_by_the_gradient():
    load = Load(lambda _, __, now: 0.1 if now < 4 else 0.4, start=32)
    load.run(6)
    assert (load.moves[0].reason, load.moves[0].after) == ("shrink", 16)  # (2 * 100 + 5) / 400


def test_the_jitter_of_millisecond_steps_is_not_queuing():
    assert Load(lambda _, __, now: 0.001 if now < 1 else 0.005, max=4).run(4) == 4


def test_steps_that_become_slower_for_good_get_their_limit_back():
    load = Load(lambda _, __, now: 0.1 if now < 10 else 1)
    assert load.run(120) == 32
    assert "shrink" in {move.reason for move in load.moves}


def test_a_slow_name_beside_a_quick_one_is_not_queuing():
    load = Load(lambda name, *_: 0.05 if name == "quick" else 3, names=("quick", "slow"))
    load.run(60)
    assert {move.reason for move in load.moves} == {"grow"}


def test_durations_that_vary_widely_do_not_hold_it_down():
    draw = random.Random(1).lognormvariate
    load = Load(lambda *_: draw(-1, 1))
    load.run(300)
    assert sum(load.limits[30:]) / len(load.limits[30:]) > 28


def test_errors_over_a_fifth_shed_one_a_tick():
    load = Load(steady(0.1), start=32)
    outcomes = count()
    load.ok = lambda: next(outcomes) % 4
    assert [load.run(2), load.run(2)] == [31, 30]
    assert load.moves[-1].reason == "backpressure"
    load.ok = lambda: next(outcomes) % 6
    assert load.run(2) == 32


def test_the_cpu_ceiling_sheds_one_only_when_it_is_set():
    assert Load(steady(0.1), start=32).run(2, cpu_pct=100) == 32
    load = Load(steady(0.1), start=32, cpu_ceiling_pct=90)
    assert load.run(2, cpu_pct=90) == 31
    assert load.moves[-1].reason == "cpu_ceiling"


def test_memory_outranks_the_rest_and_min_holds():
    load = Load(steady(0.1), min=3, start=32, cpu_ceiling_pct=90)
    assert load.run(60, ram_pct=99, cpu_pct=99) == 3
    assert {move.reason for move in load.moves} == {"ram_ceiling"}


def test_a_stall_sheds_one_a_tick_from_its_second():
    load = Load(lambda _, __, now: 0.1 if now < 1 else 10_000, start=32)
    assert [load.run(2) for _ in range(4)] == [32, 32, 31, 30]


def test_a_step_that_is_merely_slow_is_not_a_stall():
    load = Load(steady(600), start=4, max=8)
    assert load.run(3000) == 8
    assert {move.reason for move in load.moves} == {"grow"}


def test_slow_steps_that_use_all_the_cpu_are_not_added_to_on_a_guess():
    assert Load(steady(600)).run(100, cpu_bound=True) == 1
