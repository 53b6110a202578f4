"""What is claimed, and where it starts."""

import math

import pytest

from durable_pools.queues.jobs import LeaseOutcome, PeekRequest
from durable_pools.supervisor.memory import MemoryGate
from durable_pools.supervisor.records import Phase
from durable_pools.supervisor.scheduler import GRACE_SECONDS, should_retire
from tests.support.job_table import TIMEOUT, Pod


def test_each_name_has_its_own_slots():
    pod = Pod(concurrency=3)
    pod.claim("1", "2")
    assert pod.wants() == {"a": 1, "b": 3}
    pod.claim("3")
    assert pod.wants() == {"b": 3}


def test_the_pod_cap_spans_names():
    pod = Pod(pod_cap=3)
    pod.claim("1", "2")
    assert pod.claims().max_jobs == 1
    pod.claim("3", queue="b")
    assert pod.wants() == {}


def test_two_queues_of_one_name_share_its_slots():
    pod = Pod()
    pod.names["b"] = pod.names["a"]
    assert pod.wants("b", "a") == {"b": 4}


def test_a_slot_is_free_only_once_its_settlement_is_on_its_way():
    pod, leases = (pod := Pod(concurrency=1)), pod.table.leases
    pod.claim("1")
    pod.finish("1")
    assert pod.wants("a") == {}
    batch = leases.next_batch(0)
    assert pod.wants("a") == {"a": 1}
    leases.answered(batch, [LeaseOutcome.REFUSED], 0)
    assert pod.wants("a") == {}


def test_nothing_is_claimed_with_no_runner_to_run_it_or_during_a_drain():
    pod = Pod()
    for phase in (Phase.STARTING, Phase.RETIRED):
        pod.runners[0].phase = phase
        assert pod.wants() == {}
    pod.add_runner()
    assert pod.wants()
    pod.table.drain(pod.now)
    assert pod.wants() == {}


def claim_without_starting(pod, *runs, **options):
    pod.table.claim([pod.job(run, **options) for run in runs], pod.now, pod.store_ms)


@pytest.mark.parametrize(("steps_left", "more"), [(math.inf, 2), (3, 1), (2, 0), (1, 0)])
def test_as_much_is_claimed_just_before_jobs_start_as_just_after(steps_left, more):
    pod = Pod(concurrency=4)
    pod.runners[0].steps_left = steps_left
    claim_without_starting(pod, "1", "2")
    before = pod.wants("a")
    pod.schedule()
    assert before == pod.wants("a") == ({"a": more} if more else {})


def test_nothing_is_claimed_while_a_job_waits_for_the_store():
    pod = Pod()
    claim_without_starting(pod, "1")
    pod.table.leases.unstored[next(iter(pod.table.states.waiting)).job] = None
    assert pod.wants() == {}


def test_nothing_is_claimed_before_a_job_with_permits_has_started():
    pod = Pod()
    claim_without_starting(pod, "1", queue="limited")
    assert pod.wants() == {}


def short_of_memory():
    """800 of 1000 may be used, and 700 are. A step of `a` takes 200, and one of `b` takes 10."""
    gate = MemoryGate(80)
    gate.observe(100, 1000, {}, 0)
    gate.observe(110, 1000, {"b": 1}, 1)
    gate.observe(700, 1000, {"a": 3}, 2)
    pod = Pod(memory=gate, concurrency=50)
    pod.claim("1", "2", "3")
    return pod


def test_only_what_fits_in_memory_is_claimed():
    assert short_of_memory().wants("b") == {"b": 10}


def test_small_steps_do_not_starve_a_large_one_that_is_waiting():
    pod = short_of_memory()
    assert pod.claims(["a", "b"]).requests == [PeekRequest("a")]
    claims = pod.claims(["a", "b"], backlogged={"a"})
    assert (claims.requests, claims.short_of_memory) == ([], True)


def test_each_job_goes_to_the_runner_with_the_fewest():
    pod = Pod(runners=2)
    pod.claim("1", "2", "3")
    pod.finish("2")
    pod.claim("4", "5")
    assert pod.running() == [["1", "3"], ["4", "5"]]


def test_a_runner_is_given_no_more_than_its_last_steps_and_is_then_replaced():
    pod = Pod(runners=0)
    runner = pod.add_runner(steps_left=2)
    assert pod.wants("a") == {"a": 2}
    pod.claim("1", "2", "3")
    assert (pod.running(), pod.wants()) == ([["1", "2"]], {})
    assert should_retire(runner, 0, lambda: False)


def test_a_runner_is_replaced_once_a_step_has_had_time_to_heed_its_timeout():
    pod = Pod()
    pod.claim("1", queue="timed")
    assert pod.table.next_timeout == TIMEOUT
    pod.wait(TIMEOUT)
    assert not should_retire(pod.runners[0], TIMEOUT, lambda: False)
    assert should_retire(pod.runners[0], TIMEOUT + GRACE_SECONDS, lambda: False)
    pod.finish("1")
    assert not should_retire(pod.runners[0], TIMEOUT + GRACE_SECONDS, lambda: False)


def test_a_step_that_has_timed_out_keeps_its_slot_and_gets_its_failure_once_it_has_stopped():
    pod = Pod(concurrency=1)
    pod.claim("1", queue="timed")
    pod.wait(TIMEOUT + 20)
    assert (pod.settle(), pod.wants("timed")) == ([], {})
    pod.finish("1")
    assert (pod.settle(), pod.names["timed"].errors) == ([("1", "complete", 0)], {"Timeout": 1})


def test_a_step_that_cannot_be_stopped_gets_its_failure_in_the_end_and_its_retry_goes_elsewhere():
    pod = Pod(concurrency=2)
    pod.claim("1", queue="timed")
    pod.wait(TIMEOUT)
    pod.wait(60)
    assert (pod.settle(), pod.wants("timed")) == ([("1", "complete", 0)], {"timed": 1})
    pod.claim("1", queue="timed")
    pod.resume()
    pod.wait(2)
    assert (pod.running(), pod.settle()) == ([["1"]], [("1", "release", 0)])
