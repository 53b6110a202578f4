"""From readings and heartbeats to the autoscaler's signals."""

import pytest

from durable_operator.model.objects import Pod
from durable_operator.pools import counters
from durable_operator.pools.fleet import Member
from durable_operator.pools.observation import Observation
from durable_operator.scaling.decide import Memory, decide
from durable_operator.scaling.signals import PodState, Policy, Signals
from durable_pools.queues.readings import Holder, QueueReading
from durable_pools.wire.status import BUCKETS, Counters, Heartbeat
from tests.support.objects import admit, body

ACCESS = admit({}).access


def member(name, state=PodState.WORKING, at_ms=0, **totals):
    beat = Heartbeat(at_ms, started_ms=1000, counters=Counters(**totals))
    return Member(
        pod=Pod.of(body(name, "shop")),
        state=state,
        problem=None,
        is_current=True,
        heartbeats={"a": beat},
        latest=beat,
        in_flight=0,
    )


def signals(*ticks, since=0):
    totals, found = counters.Totals(since=since), []
    for second, (reading, fleet) in enumerate(ticks):
        seen = Observation(at=second, queues={ACCESS.layout.task_queue("a"): reading})
        totals, (queue,) = counters.count(totals, ACCESS, fleet, seen, target=4)
        found.append(queue)
    return found


def test_jobs_of_draining_pods_and_other_fleets_are_not_ours_and_orphans_are_waiting():
    holders = {Holder("py-ours", 1): 1, Holder("py-leaving", 1): 2, Holder(): 4}
    reading = QueueReading(added=0, waiting=3, active=15, orphaned=8, holders=holders)
    (queue,) = signals((reading, [member("ours"), member("leaving", PodState.DRAINING)]))
    assert (queue.active, queue.foreign, queue.waiting) == (1, 4, 11)


def test_late_steps_are_counted_from_the_wait_histogram():
    waits = tuple({1: 50, 5: 10, 60: 2}.get(bound, 0) for bound in BUCKETS)
    (queue,) = signals((QueueReading(added=0), [member("p", waits=waits)]))
    assert (queue.started, queue.late) == (62, 7)  # half of those between 3 s and 5 s


def test_what_a_worker_did_before_the_operator_started_is_not_taken_for_news():
    ticks = [(QueueReading(added=n), [member("p", finished=n)]) for n in (9000, 9005)]
    assert [(q.arrived, q.finished) for q in signals(*ticks, since=2)] == [(0, 0), (5, 5)]


def test_with_no_counter_arrivals_are_derived_despite_the_heartbeats_delay():
    depths, finished = (0, 100, 0, 0), (0, 0, 0, 100)
    ticks = [
        (QueueReading(waiting=depth), [member("p", finished=done)])
        for depth, done in zip(depths, finished, strict=True)
    ]
    assert 100 <= sum(queue.arrived for queue in signals(*ticks)) <= 120


@pytest.mark.parametrize("phase", range(11))
def test_saturation_is_found_however_the_heartbeats_fall_between_readings(phase):
    """Pods share a downstream that does 40 a second, and write their totals every 1.1 s."""
    totals, memory, replicas, done, members = counters.Totals(since=0), Memory(), 1, {}, {}
    for tenth in range(600):
        for pod in range(replicas):
            finished, busy_ms = done[pod] = tuple(
                map(sum, zip(done.get(pod, (0, 0)), (4 / replicas, 800), strict=True))
            )
            if tenth % 11 == phase or pod not in members:
                counts = {"finished": int(finished), "run_ms": busy_ms, "busy_ms": busy_ms}
                members[pod] = member(f"p{pod}", at_ms=100 * tenth, in_flight=8, **counts)
        if tenth % 10 == 0:
            now, fleet = tenth / 10, [members[pod] for pod in range(replicas)]
            held = {Holder(f"py-p{pod}", 1): 8 for pod in range(replicas)}
            reading = QueueReading(
                added=0, waiting=5000, active=8 * replicas, oldest_ms=1, holders=held
            )
            seen = Observation(at=now, queues={ACCESS.layout.task_queue("a"): reading})
            totals, queues = counters.count(totals, ACCESS, fleet, seen, target=2)
            policy = Policy(max_replicas=1 if now < 12 else 3, target_wait=2, concurrency=8)
            given = Signals(replicas=replicas, queues=queues, pods=counters.pod_signals(fleet, now))
            decision = decide(policy, memory, given, now)
            replicas, memory = decision.replicas, decision.memory

    assert (replicas, decision.constraint.reason) == (1, "DownstreamSaturated")
