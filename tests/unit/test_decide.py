"""The autoscaler's behaviours, on virtual time."""

import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from durable_operator.scaling.decide import Memory, decide
from durable_operator.scaling.signals import PodSignals, PodState, Policy, QueueSignals, Signals

WORKING, STARTING, STUCK, DRAINING = (
    PodState.WORKING,
    PodState.STARTING,
    PodState.STUCK,
    PodState.DRAINING,
)


def pods(*in_flight, state=WORKING, **more):
    return tuple(
        PodSignals(name=f"{state}-{n}", state=state, age=100, in_flight=count, **more)
        for n, count in enumerate(in_flight)
    )


class Pool:
    def __init__(self, replicas=0, **policy):
        self.policy = Policy(**{"max_replicas": 100} | policy)
        self.replicas, self.memory, self.now = replicas, Memory(), 0

    def see(
        self, *queues, seconds=1, pods=(), readable=True, rolling=False, refused=False, **queue
    ):
        for _ in range(seconds):
            self.now += 1
            seen = (queues or (QueueSignals(name="work", **queue),)) if readable else None
            signals = Signals(
                replicas=self.replicas, queues=seen, pods=pods, rolling=rolling, refused=refused
            )
            self.decision = decide(self.policy, self.memory, signals, self.now)
            self.replicas, self.memory = self.decision.replicas, self.decision.memory
        return self.replicas

    @property
    def limited(self):
        return self.decision.constraint and self.decision.constraint.reason


class Downstream(Pool):
    """A steady flow of steps, whose duration depends on how many run at once."""

    def __init__(self, rate, duration, **policy):
        super().__init__(concurrency=4, **policy)
        self.rate, self.duration, self.waiting, self.ages = rate, duration, 0, []
        self.history = []

    def run(self, seconds):
        for _ in range(seconds):
            self.ages = [age + 1 for age in (*self.ages, *[0] * self.replicas)][: self.replicas]
            working = sum(age > 5 for age in self.ages)
            self.waiting += self.rate
            busy = next(
                (n for n in range(4 * working) if n / self.duration(n) >= self.waiting), 4 * working
            )
            done = min(busy / self.duration(busy), self.waiting)
            self.waiting -= done
            fleet = tuple(
                PodSignals(
                    name=str(n),
                    state=WORKING,
                    age=age,
                    in_flight=math.ceil(busy / working),
                    slots=4,
                )
                if age > 5
                else PodSignals(name=str(n), state=STARTING, age=age)
                for n, age in enumerate(self.ages)
            )
            self.see(
                pods=fleet,
                waiting=round(self.waiting),
                oldest=self.waiting / self.rate,
                active=busy,
                age=self.duration(busy) / 2,
                arrived=self.rate,
                started=done,
                finished=done,
                run_time=busy,
                busy_time=busy,
            )
            self.history.append((self.replicas, self.limited, done))
        return self.history[-seconds:]


def thrashing(busy):
    """It does best, 20 steps a second, with 20 at once."""
    return max(busy / 20, 1) ** 1.3


@pytest.mark.parametrize("queue", [{"waiting": 1}, {"upcoming": 1}])
def test_a_job_that_can_start_or_soon_will_wakes_a_pool(queue):
    assert Pool().see(**queue) == 1


@pytest.mark.parametrize(
    "queue", [{}, {"foreign": 3, "arrived": 9}, {"waiting": 9, "paused": True}]
)
def test_a_pool_with_nothing_that_it_could_do_stays_asleep(queue):
    pool = Pool()
    assert pool.see(seconds=30, **queue) == 0
    assert pool.limited == ("QueuePaused" if "paused" in queue else None)


def test_one_long_step_keeps_the_pool_awake_until_idle_timeout_after_it():
    pool = Pool(1)
    assert pool.see(seconds=3000, pods=pods(1), active=1, busy_time=1) == 1
    assert pool.see(seconds=59, pods=pods(0)) == 1
    assert pool.see(pods=pods(0)) == 0


@pytest.mark.parametrize("quick_past", [0, 600])
def test_with_concurrency_one_a_job_behind_a_long_step_gets_its_own_pod(quick_past):
    pool = Pool(1)
    quick = {"arrived": 50, "started": 50, "finished": 50, "run_time": 0.25, "busy_time": 0.25}
    pool.see(seconds=quick_past, pods=pods(0), **quick)
    assert pool.see(seconds=4, pods=pods(1), active=1, waiting=1, busy_time=1) == 2


def test_quick_steps_that_are_never_seen_in_flight_are_not_taken_for_idleness():
    flow = {"arrived": 20, "started": 20, "finished": 20, "run_time": 0.1, "busy_time": 0.1}
    assert Pool(1).see(seconds=600, pods=pods(0), **flow) == 1


def test_pods_with_long_steps_stay_and_idle_ones_go():
    pool = Pool(5, concurrency=4)
    assert pool.see(seconds=100, pods=pods(1, 1, 0, 0, 0), active=2, age=500, busy_time=2) == 2
    assert "Keeping the 2 pods with long steps" in pool.decision.why


def test_a_draining_pod_is_neither_demand_nor_capacity():
    draining = pods(4, state=DRAINING, slots=4)
    pool = Pool(0, concurrency=4)
    assert pool.see(seconds=20, pods=draining, busy_time=4) == 0
    assert pool.see(pods=draining, waiting=1, busy_time=4) == 1


def test_an_adaptive_pod_counts_for_where_its_limit_is_heading():
    pool = Pool(1, concurrency=32)
    for limit in (2, 4, 8, 16):
        fleet = pods(limit, slots=limit, max_slots=32)
        assert pool.see(pods=fleet, active=limit, waiting=30 - limit) == 1


def test_a_limit_that_has_levelled_off_counts_as_it_is():
    fleet = pods(8, slots=8, max_slots=32)
    assert Pool(1, concurrency=32).see(seconds=9, pods=fleet, active=8, waiting=22) == 4


@pytest.mark.parametrize("brake", ["ram_ceiling", "cpu_ceiling"])
def test_a_brake_adds_pods_at_once(brake):
    fleet = pods(6, slots=6, max_slots=32, brake=brake)
    assert Pool(1, concurrency=32).see(pods=fleet, active=6, waiting=24) == 5


def test_names_share_pods_up_to_max_in_flight():
    queues = [QueueSignals(name=name, waiting=8) for name in "abc"]
    assert Pool(concurrency=8).see(*queues) == 1
    assert Pool(concurrency=8, max_in_flight=8).see(*queues) == 3


def test_a_saturated_downstream_holds_the_pool_near_its_peak_until_it_recovers():
    pool = Downstream(30, thrashing, max_replicas=40)
    pool.run(400)
    held = pool.run(400)

    assert {limited for _, limited, _ in held} == {"DownstreamSaturated"}
    assert sorted(replicas for replicas, _, _ in held)[200] in (5, 6, 7)
    assert sum(done for _, _, done in held) / 400 > 0.9 * 20
    assert len({replicas for replicas, _, _ in held}) > 1, "it probes"

    pool.duration = lambda busy: 1
    pool.run(400)
    assert (pool.waiting / pool.rate < pool.policy.target_wait, pool.limited) == (True, None)


def test_a_saturated_pool_backs_off_no_further_than_min_replicas():
    pool = Downstream(30, thrashing, min_replicas=12, max_replicas=40)
    assert {limited for _, limited, _ in pool.run(800)[400:]} == {"DownstreamSaturated"}
    pool.duration = lambda busy: 1
    assert pool.run(400)[-1][:2] == (12, None)


def test_saturation_is_not_looked_for_when_that_is_turned_off():
    pool = Downstream(30, thrashing, max_replicas=40, detect_saturation=False)
    assert pool.run(400)[-1][:2] == (40, "MaxReplicas")


@pytest.mark.parametrize("max_replicas", [20, 100])
def test_steps_that_just_get_slower_are_not_taken_for_saturation(max_replicas):
    pool = Downstream(30, lambda busy: 1, max_replicas=max_replicas)
    pool.run(300)
    pool.duration = lambda busy: 4

    history = pool.run(600)

    assert "DownstreamSaturated" not in {limited for _, limited, _ in history}
    assert sum(done for _, _, done in history[120:]) / 480 > 0.98 * min(30, max_replicas)


@pytest.mark.parametrize(
    "fault", [{"pods": pods(0, 0, state=STUCK)}, {"refused": True}], ids=["stuck", "quota"]
)
def test_pods_that_do_not_work_are_not_answered_with_more(fault):
    pool = Pool(2)
    assert pool.see(seconds=300, waiting=500, oldest=300, **fault) == 2
    assert "not all working" in pool.decision.why


def test_one_stuck_pod_or_a_stuck_rollout_does_not_freeze_scaling():
    fleet = (*pods(1, 1, 1, 1), *pods(0, state=STUCK))
    assert Pool(5).see(pods=fleet, active=4, waiting=16, age=60) == 8
    assert Pool(5).see(pods=fleet, active=4, waiting=16, age=60, rolling=True) == 20


def test_idle_pods_beside_waiting_jobs_are_not_consuming_and_are_not_answered_with_more():
    pool = Pool(2)
    pool.see(seconds=11, pods=pods(0, 0), waiting=2)
    assert pool.see(seconds=60, pods=pods(0, 0), waiting=500, oldest=60) == 2
    assert pool.decision.not_consuming


@pytest.mark.parametrize("replicas", [0, 7])
def test_replicas_hold_while_redis_cannot_be_read_and_for_a_while_after(replicas):
    pool = Pool(replicas)
    assert pool.see(seconds=1000, readable=False) == replicas
    assert pool.see(seconds=5, pods=pods(*[0] * replicas)) == replicas


def test_another_fleet_counts_as_capacity():
    ours = {"active": 4, "started": 0.4, "finished": 0.4, "run_time": 4, "busy_time": 4}
    alone, helped = (
        Pool(1, concurrency=4).see(seconds=60, pods=pods(4), waiting=47, foreign=foreign, **ours)
        for foreign in (0, 400)
    )
    assert (alone, helped) == (10, 1)


def test_under_auto_a_pool_that_starts_in_time_sleeps_soon_and_a_slow_one_stays_for_a_day():
    step = {"arrived": 1, "started": 1, "finished": 1, "run_time": 1, "busy_time": 1}
    quick, slow = (Pool(1, idle_timeout=None, target_wait=target) for target in (10, 1))
    for pool in (quick, slow):
        pool.see(seconds=5, pods=pods(0), **step)
    assert quick.see(seconds=5, pods=pods(0)) == 1
    assert quick.see(seconds=5, pods=pods(0)) == 0
    slow.now += 86_000
    assert slow.see(pods=pods(0)) == 1
    slow.now += 400
    assert slow.see(pods=pods(0)) == 0


def test_suspend_overrides_min_replicas_and_resuming_restores_it():
    pool = Pool(3, min_replicas=2, suspend=True)
    assert (pool.see(waiting=9), pool.limited) == (0, "Suspended")
    pool.policy = replace(pool.policy, suspend=False)
    assert (pool.see(), pool.limited) == (2, None)


def test_a_slow_start_is_measured_and_named_as_the_cause():
    pool = Pool(target_wait=5)
    for age in range(30):
        pool.see(pods=(PodSignals(name="a", state=STARTING, age=age),), waiting=1, oldest=age)
    pool.see(pods=(PodSignals(name="a", state=WORKING, age=30, in_flight=1),), active=1)
    assert (pool.limited, pool.memory.lead_time) == ("StartupExceedsTarget", 32)


@pytest.mark.parametrize("runs_for", [1, 60])
def test_one_job_wakes_one_pod_however_slowly_it_starts(runs_for):
    pool, sizes = Pool(target_wait=5, idle_timeout=30), []
    for _ in range(3):  # from the second time, the start and the step have been measured
        assert pool.see(seconds=40) == 0
        for age in range(20):
            starting = (PodSignals(name=f"{pool.now - age}", state=STARTING, age=age),)
            sizes.append(pool.see(pods=starting[:age], waiting=1, oldest=age, arrived=not age))
        working = PodSignals(name=starting[0].name, state=WORKING, age=20, in_flight=1)
        sizes += [pool.see(pods=(working,), active=1, busy_time=1) for _ in range(runs_for)]
        sizes.append(pool.see(pods=pods(0), finished=1, run_time=runs_for))
    assert (set(sizes), pool.memory.supply.startup.average) == ({1}, 20)


def test_a_slow_pool_keeps_its_spare_pod_once_jobs_have_overlapped():
    pool = Pool(target_wait=5, concurrency=4)
    assert [pool.see(waiting=jobs) for jobs in (1, 2, 1)] == [1, 2, 2]


@pytest.mark.parametrize("starts_in", [3, 1000])
@pytest.mark.parametrize(
    ("policy", "why"),
    [
        ({"must_stay_awake": True}, "refuse to start its workflows"),
        ({"min_replicas": 1}, "minReplicas is 1"),
    ],
)
def test_a_pool_that_cannot_sleep_says_so_whenever_it_has_no_work(policy, why, starts_in):
    pool = Pool(**policy)
    pool.see()
    for age in range(100):
        pod = PodSignals(name="a", state=STARTING if age < starts_in else WORKING, age=age)
        assert pool.see(pods=(pod,)) == 1
        assert why in pool.decision.why


counts = st.one_of(st.just(0), st.integers(0, 50), st.integers(0, 2**53))
times = st.one_of(st.just(0), st.floats(0.001, 1e9))
queue_signals = st.builds(
    QueueSignals,
    name=st.just("work"),
    paused=st.booleans(),
    **dict.fromkeys(["waiting", "upcoming", "active", "foreign"], counts),
    **dict.fromkeys(["arrived", "started", "late", "finished"], counts),
    **dict.fromkeys(["oldest", "age", "run_time", "busy_time"], times),
)
pod_signals = st.builds(
    PodSignals,
    name=st.text("ab", max_size=1),
    state=st.sampled_from(PodState),
    age=times,
    **dict.fromkeys(["in_flight", "slots", "max_slots"], counts),
)


@given(st.lists(st.tuples(times, queue_signals, st.lists(pod_signals, max_size=3)), max_size=12))
def test_whatever_a_worker_reports_the_count_is_within_bounds_and_busy_pools_are_awake(ticks):
    policy, memory, replicas, now = Policy(max_replicas=7), Memory(), 0, 0
    for elapsed, queue, fleet in ticks:
        now += elapsed
        decision = decide(
            policy, memory, Signals(replicas=replicas, queues=(queue,), pods=tuple(fleet)), now
        )
        memory, replicas = decision.memory, decision.replicas
        assert bool(queue.active) <= replicas <= 7
