"""From readings and heartbeats to the autoscaler's signals."""

import pytest

from durable_operator.plan import tally
from durable_operator.plan.diagnosis import death_of
from durable_operator.plan.fleet import Member
from durable_operator.plan.objects import Pod
from durable_operator.plan.observation import Observation
from durable_operator.scaling.signals import PodState
from durable_pools.queues.readings import Holder, QueueReading
from durable_pools.wire.status import BUCKETS, Counters, Heartbeat
from tests.support.objects import admit, body

ACCESS = admit({}).access


def member(name, state=PodState.WORKING, **counters):
    beat = Heartbeat(started_ms=1000, counters=Counters(**counters))
    return Member(Pod.of(body(name, "shop")), state, None, True, {"a": beat}, beat, 0)


def signals(*ticks, since=0):
    totals, found = tally.Tally(since), []
    for second, (reading, fleet) in enumerate(ticks):
        seen = Observation(second, {ACCESS.layout.task_queue("a"): reading})
        totals, (queue,) = tally.count(totals, ACCESS, fleet, seen, target=4)
        found.append(queue)
    return found


def test_jobs_of_draining_pods_and_other_fleets_are_not_ours_and_orphans_are_waiting():
    holders = {Holder("py-ours", 1): 1, Holder("py-leaving", 1): 2, Holder(): 4}
    reading = QueueReading(0, waiting=3, active=15, orphaned=8, holders=holders)
    (queue,) = signals((reading, [member("ours"), member("leaving", PodState.DRAINING)]))
    assert (queue.active, queue.foreign, queue.waiting) == (1, 4, 11)


def test_late_steps_are_counted_from_the_wait_histogram():
    waits = tuple({1: 50, 5: 10, 60: 2}.get(bound, 0) for bound in BUCKETS)
    (queue,) = signals((QueueReading(0), [member("p", waits=waits)]))
    assert (queue.started, queue.late) == (62, 7)  # half of those between 3 s and 5 s


def test_what_a_worker_did_before_the_operator_started_is_not_taken_for_news():
    ticks = [(QueueReading(n), [member("p", finished=n)]) for n in (9000, 9005)]
    assert [(q.arrived, q.finished) for q in signals(*ticks, since=2)] == [(0, 0), (5, 5)]


def test_with_no_counter_arrivals_are_derived_despite_the_heartbeats_delay():
    depths, finished = (0, 100, 0, 0), (0, 0, 0, 100)
    ticks = [
        (QueueReading(waiting=depth), [member("p", finished=done)])
        for depth, done in zip(depths, finished, strict=True)
    ]
    assert 100 <= sum(queue.arrived for queue in signals(*ticks)) <= 120


@pytest.mark.parametrize(
    ("reason", "dead"), [("OOMKilled", True), ("ContainerStatusUnknown", False)]
)
def test_a_container_is_dead_only_if_the_kubelet_saw_it_end(reason, dead):
    ended = {"containerID": "c", "reason": reason, "exitCode": 137}
    assert bool(death_of({"state": {"terminated": ended}})) == dead
