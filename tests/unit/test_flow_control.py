"""What the job table and the scheduler do with batches, limits and RetryAfter, on virtual time."""

import pytest

from durable_pools.queues.jobs import Action
from durable_pools.supervisor.scheduler import MAX_DEFERRED
from durable_pools.wire.limits import Limit
from tests.support.job_table import BATCHING, TIMEOUT, Pod


def put_off(pod, seconds):
    (runner,) = pod.runners
    for ticket, entry in list(runner.jobs.items()):
        pod.retry_after(runner, ticket, entry.job.id.decode(), seconds)


def test_a_batch_starts_when_it_is_full_or_its_first_step_has_waited_long_enough():
    pod = Pod(concurrency=2)
    assert pod.wants("batch") == {"batch": 2 * BATCHING.max_size}
    pod.claim("1", "2", "3", "4", queue="batch")
    assert pod.running() == [["1", "2", "3"]]
    assert pod.wants("batch", "a") == {"batch": 2, "a": 2}

    pod.wait(BATCHING.max_wait)

    assert pod.running() == [["1", "2", "3", "4"]]
    assert (pod.wants("batch"), pod.names["batch"].slots) == ({}, 2)


def test_a_batch_takes_one_of_the_pods_slots():
    pod = Pod(pod_cap=1)
    assert pod.wants("batch", "a") == {"batch": BATCHING.max_size}
    pod.claim("1", queue="batch")
    assert pod.wants("a", "batch") == {"batch": BATCHING.max_size - 1}


def test_a_batch_that_is_not_full_waits_for_the_jobs_that_are_about_to_be_claimed():
    pod = Pod()
    pod.claim("1", queue="batch")
    pod.now += 2 * BATCHING.max_wait
    pod.schedule(ready=["batch"])
    assert pod.running() == [[]]
    pod.schedule(ready=["a"])
    assert pod.running() == [["1"]]


def test_a_batch_that_has_all_of_a_limits_permits_does_not_wait_for_more():
    pod = Pod()
    pod.names["batch"].limits = (Limit("api", concurrency=2),)
    pod.claim("1", "2", queue="batch")
    assert pod.running() == [["1", "2"]]


def test_the_time_that_a_batch_takes_to_gather_is_no_part_of_its_steps_durations():
    pod = Pod()
    pod.claim("1", queue="batch")
    assert pod.names["batch"].counters(0.4).busy_ms == 0
    pod.wait(BATCHING.max_wait)
    pod.wait(0.25)
    pod.finish("1")
    assert pod.names["batch"].counters(pod.now).run_ms == 250


def test_each_half_of_a_failed_batch_needs_a_slot_and_new_permits():
    pod = Pod(concurrency=1)
    pod.names["batch"].limits = (Limit("api", rate="9/m"),)
    pod.claim("1", "2", "3", queue="batch")
    pod.split(pod.runners[0], pod.runners[0].jobs)
    updates = pod.table.leases.permits.take_unsent()
    assert (pod.running(), len(updates.started), len(updates.returned)) == ([[]], 3, 3)
    pod.resume()
    assert (pod.running(), pod.wants("batch")) == ([["1", "2"]], {})


def test_a_batch_that_times_out_is_halved_until_one_step_times_out_alone():
    pod = Pod(concurrency=1)
    pod.claim("1", "2", "3", queue="batch")
    for running in (["1", "2", "3"], ["1", "2"], ["1"]):
        assert pod.running() == [running]
        assert {action for _, action, _ in pod.settle()} <= {"release"}  # of those with no slot
        pod.wait(TIMEOUT)
        for run in running:
            pod.finish(run)
        pod.resume()
    assert pod.settle()[-1] == ("1", "complete", 0)


def test_part_of_a_batch_that_comes_from_another_pod_keeps_its_turn():
    pod = Pod(concurrency=1)
    jobs = [pod.job("part", "batch", note=b"s0i1p1"), pod.job("later", "batch")]
    pod.table.claim(jobs, pod.now, pod.store_ms)
    pod.resume()
    assert (pod.running(), pod.settle()) == ([["part"]], [("later", "release", 0)])


def test_a_cancelled_member_is_answered_at_once_but_keeps_its_permit_until_the_call_ends():
    pod = Pod()
    pod.names["batch"].limits = (Limit("api"),)
    job, *_ = pod.claim("1", "2", "3", queue="batch")
    pod.table.cancel(pod.table.unended()[:1], pod.now)
    assert pod.settle() == [("1", "complete", 0)]
    pod.wait(1)
    updates = pod.table.leases.permits.take_unsent()
    assert ([each.lease for each in updates.kept], updates.returned) == ([job.lease], [])
    pod.finish("1")
    assert (pod.settle(), len(pod.table.leases.permits.unsent.returned)) == ([], 1)


def test_a_batch_that_has_gathered_for_long_asks_for_its_permits_again():
    pod = Pod()
    pod.names["batch"].limits = (Limit("api"),)
    pod.claim("1", queue="batch")
    pod.wait(1)  # in which another pod may have paused the limit
    assert pod.running() == [[]]
    pod.resume()
    assert pod.running() == [["1"]]


def test_a_deferred_step_that_is_due_goes_to_another_pod_if_this_one_stays_full():
    pod = Pod(concurrency=1)
    pod.claim("1")
    put_off(pod, 1)
    pod.claim("long")
    pod.wait(3)
    assert pod.settle() == [("1", "release", 0)]


def test_the_waits_of_a_step_add_up_from_pod_to_pod():
    first, second = Pod(), Pod()
    first.claim("1")
    put_off(first, 3000)
    first.table.drain(first.now)
    second.now = 3000
    second.claim("1", **first.handed_back()["1"])
    put_off(second, 601)
    assert second.settle() == [("1", "complete", 0)]


def test_a_deferred_step_keeps_its_lease_frees_its_slot_and_goes_first_when_it_is_due():
    pod = Pod(concurrency=1)
    pod.claim("1")
    put_off(pod, 20)
    assert (pod.settle(), len(pod.table.leases.held), pod.wants("a")) == ([], 1, {"a": 1})

    pod.wait(20)
    pod.resume()

    assert (pod.running(), pod.names["a"].failed) == ([["1"]], 0)


def test_a_step_fails_once_its_waits_would_add_up_to_more_than_an_hour():
    pod = Pod()
    pod.claim("1")
    put_off(pod, 3000)
    pod.wait(3000)
    pod.resume()
    put_off(pod, 601)
    assert (pod.settle(), pod.names["a"].failed) == ([("1", "complete", 0)], 1)


@pytest.mark.parametrize(
    ("queue", "action", "delay"), [("a", Action.DELAY, 15), ("limited", Action.RELEASE, 0)]
)
def test_a_drain_hands_a_deferred_step_back_for_no_sooner_than_it_asked(queue, action, delay):
    pod = Pod()
    pod.claim("1", queue=queue)
    put_off(pod, 20)
    pod.wait(5)
    pod.table.drain(pod.now)
    (settlement,) = pod.table.leases.next_batch(pod.now)
    assert (settlement.action, settlement.delay) == (action, delay)
    assert queue == "a" or pod.table.leases.permits.unsent.pauses == {"api": 20}


def test_a_pod_holds_only_so_many_deferred_steps():
    pod = Pod()
    pod.claim(*map(str, range(MAX_DEFERRED)))
    put_off(pod, 20)
    assert pod.wants("a", "b") == {"b": 4}


def test_a_limited_step_needs_new_permits_to_run_again_after_a_crash():
    pod = Pod()
    pod.claim("1", queue="limited")
    pod.crash()
    updates = pod.table.leases.permits.take_unsent()
    assert (pod.running(), len(updates.started), len(updates.returned)) == ([[]], 1, 1)
    pod.resume()
    assert pod.running() == [["1"]]


def test_a_queue_that_a_limit_holds_back_is_left_alone_until_a_permit_may_be_free():
    pod = Pod()
    pod.claim("1", queue="limited")
    pod.table.leases.permits.ask_at["limited"] = pod.now + 1
    assert pod.wants("limited", "a") == {"a": 4}
    pod.finish("1")
    pod.settle()
    assert pod.wants("limited") == {"limited": 4}


def test_a_start_counts_towards_the_first_charge_of_each_limit_that_it_holds():
    pod = Pod()
    (job,) = pod.claim("1", queue="limited")
    permits = pod.table.leases.permits
    for limit, amount in [("api", 10), ("api", 5), ("other", 3)]:
        permits.charge(job, limit, amount)
    lost = permits.take_unsent()
    permits.charge(job, "api", 1)
    permits.unanswered(lost)
    assert permits.unsent.charges == {"api": 15, "other": 3}
