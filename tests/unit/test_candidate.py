"""A worker's part in a guarded rollout."""

import json

import pytest

from durable_pools.queues.jobs import Action
from durable_pools.runner.messages import Cancel, Finished
from durable_pools.supervisor.failures import Failures
from durable_pools.supervisor.rollout import Rollout
from durable_pools.wire.directives import Directives
from durable_pools.wire.messages import Kind
from durable_pools.wire.share import Share
from durable_pools.wire.status import Counters
from tests.support.job_table import TIMEOUT, Pod, run_of

COMPLETE, FAIL, RELEASE = Action.COMPLETE, Action.FAIL, Action.RELEASE


def pod_with(is_candidate, **share):
    """Runs whose names start with "again" have been claimed before."""
    pod = Pod()
    pod.table.rollout = Rollout(is_candidate, "me", lambda job: job.id.startswith(b"again"))
    pod.table.obey(Directives(share=Share(**share) if share else None))
    return pod


def retrying(**share):
    return pod_with(True, allowances={"me": {"a": 99}}, retry_on_stable=True, **share)


def fail(pod, run, error_type="KeyError"):
    (runner,) = pod.runners
    ticket = next(ticket for ticket, entry in runner.jobs.items() if run_of(entry) == run)
    pod.table.finish(runner, Finished(ticket, Kind.RESULT, b"{}", False, error_type), pod.now)


def counters(pod, name="a"):
    """As the operator reads them."""
    return Counters.from_wire(pod.names[name].counters(pod.now, with_ages=True).to_wire())


def test_a_candidate_takes_nothing_until_it_is_allowed_to():
    assert pod_with(True).wants() == {}
    assert pod_with(True, allowances={"another": {"a": 5}}).wants() == {}
    assert pod_with(True, allowances={"me": {"a": 3}}).wants() == {"a": 3}


def test_an_allowance_is_a_total_so_reading_it_twice_gives_no_more():
    pod = pod_with(True, allowances={"me": {"a": 3}})
    pod.claim("1", "2")
    pod.finish("1")
    pod.settle()
    pod.table.obey(Directives(share=Share(allowances={"me": {"a": 3}})))
    assert pod.wants() == {"a": 1}
    pod.table.obey(Directives())
    assert pod.wants() == {}


def test_stable_workers_pause_for_a_part_of_each_second():
    pod = pod_with(False, stable_pause=0.25)
    pod.claim()
    claiming = []
    for _ in range(10):
        claiming.append(bool(pod.wants()))
        pod.wait(0.1)
    assert claiming == 3 * [False] + 7 * [True]


def test_a_failure_or_a_crash_that_is_never_published_still_has_a_record():
    pod = retrying()
    pod.table.failures = failures = Failures("pool-candidate-1f-aaaaa", 10, 2**20)
    pod.claim("raises", "crashes")
    fail(pod, "raises")
    pod.table.crash(pod.runners[0], "exited with code 9", pod.now)
    records = [failures.unwritten.pop_oldest().record for _ in range(failures.unwritten.count)]
    assert [(each.run_id, each.error_type, each.published) for each in records] == [
        ("raises", "KeyError", False),
        ("crashes", "Crash", False),
    ]
    assert [each.message for each in pod.table.leases.next_batch(pod.now)] == [None, None]


def test_without_retry_on_stable_a_failure_is_the_steps_result():
    pod = pod_with(True, allowances={"me": {"a": 9}})
    pod.claim("1", "again")
    fail(pod, "1")
    assert pod.settle() == [("1", COMPLETE, 0)]
    assert pod.running() == [["again"]]


def test_a_failure_goes_back_with_no_result_and_is_left_for_the_stable_release():
    pod = retrying()
    pod.claim("1")
    fail(pod, "1")
    (settlement,) = pod.table.leases.next_batch(pod.now)
    assert (settlement.action, settlement.message, pod.wants()) == (RELEASE, None, {})
    assert (counters(pod).failed, counters(pod).errors) == (1, (("KeyError", 1),))
    pod.wait(0.3)
    assert pod.wants() == {"a": 4}


def test_a_candidate_declines_a_job_that_has_been_claimed_before():
    pod = retrying()
    pod.claim("again", "new")
    assert (pod.settle(), pod.running()) == ([("again", RELEASE, 0)], [["new"]])
    assert sum(counters(pod).waits) == 1


def test_a_crash_hands_back_every_step_with_no_stall_and_counts_as_one_failure():
    pod = retrying()
    pod.claim("1", "2", "3")
    pod.crash()
    assert sorted(pod.settle()) == [(run, RELEASE, 0) for run in "123"]
    assert (counters(pod).finished, counters(pod).errors) == (1, (("Crash", 1),))


def test_a_step_that_times_out_goes_back_too():
    pod = retrying()
    pod.claim("1", queue="timed")
    pod.wait(TIMEOUT)
    pod.finish("1")
    assert pod.settle() == [("1", RELEASE, 0)]


def test_a_batch_that_times_out_goes_back_whole_and_counts_as_one_failure():
    pod = retrying()
    pod.claim("1", "2", "3", queue="batch")
    pod.wait(TIMEOUT)
    for run in "123":
        pod.finish(run)
    assert sorted(pod.settle()) == [(run, RELEASE, 0) for run in "123"]
    assert counters(pod, "batch").errors == (("Timeout", 1),)


def test_a_draining_candidate_still_hands_back_failures_once_its_rollout_is_over():
    pod = retrying()
    pod.claim("1")
    pod.table.obey(Directives())
    fail(pod, "1")
    assert pod.settle() == [("1", RELEASE, 0)]


@pytest.mark.parametrize(("retry", "settled"), [(True, [("old", RELEASE, 0)]), (False, [])])
def test_a_condemned_candidate_gives_up_hanging_steps_only_if_they_may_run_again(retry, settled):
    pod = pod_with(True, retry_on_stable=retry)
    pod.claim("old")
    pod.wait(10)
    pod.claim("young")
    pod.table.obey(Directives(share=Share(retry_on_stable=retry, hanging_after={"a": 4})))
    pod.wait(1)
    if Cancel(pod.table.unended()[0].ticket) in pod.commands[pod.runners[0]]:
        pod.finish("old")
    assert pod.settle() == settled


def test_what_the_stable_release_could_not_run_again_gets_its_result():
    pod = retrying(unshared=frozenset("b"))
    pod.claim("only-here", queue="b")
    pod.claim("cancelled")
    pod.claim("again-doomed", stalls=5, doomed="stalled too often")
    pod.table.cancel([e for e in pod.table.states.in_flight if run_of(e) == "cancelled"], pod.now)
    fail(pod, "only-here")
    fail(pod, "cancelled")
    actions = [action for _, action, _ in pod.settle()]
    assert (actions, counters(pod).cancelled) == ([FAIL, COMPLETE, COMPLETE], 1)


def test_a_stable_worker_counts_second_attempts_and_gives_the_ages_of_its_steps():
    pod = pod_with(False, retry_on_stable=True)
    pod.claim("again-1", "again-2", "new", "slow")
    pod.wait(2)
    pod.finish("again-1")
    fail(pod, "again-2")
    fail(pod, "new")
    seen = counters(pod)
    assert (seen.finished, seen.failed, seen.repeats, seen.repeats_failed) == (3, 2, 2, 1)
    assert seen.ages_ms == (2000,)
    assert {action for _, action, _ in pod.settle()} == {COMPLETE}


def test_only_the_latest_types_of_error_are_kept():
    pod = Pod()
    for n in range(9):
        pod.claim(run := str(n))
        fail(pod, run, f"Error{n}" + 200 * "x")
        pod.settle()
    assert [(kind[:6], len(kind)) for kind, _ in counters(pod).errors] == [
        (f"Error{n}", 120) for n in range(5, 9)
    ]


def claim_with(pod, run, **task):
    job = pod.job(run)
    job.data = json.dumps(json.loads(job.data) | task).encode()
    pod.table.claim([job], pod.now, pod.store_ms)
    pod.schedule()


@pytest.mark.parametrize(("reads", "running"), [("lang", ["2"]), ("language", ["1", "2"])])
def test_an_input_with_a_dropped_field_is_reported_and_left_to_a_release_that_reads_it(
    reads, running
):
    pod = Pod()
    pod.names["a"].input_fields = [reads]
    pod.table.obey(Directives(dropped_fields={"a": ("language",)}))
    claim_with(pod, "1", input={"language": "de"})
    claim_with(pod, "2", input={"lang": "de"})
    assert (pod.running(), counters(pod).dropped_fields) == ([running], (("language", 1),))
    assert pod.settle() == ([("1", RELEASE, 0)] if reads == "lang" else [])


def test_on_probation_a_step_that_keeps_failing_is_slowed_until_it_succeeds():
    pod = Pod()
    pod.table.obey(Directives(on_probation=frozenset("ab")))
    for attempt in range(1, 6):
        assert pod.wants() == {"a": 4, "b": 4}
        claim_with(pod, "1", attempt=attempt)
        fail(pod, "1")
        pod.settle()
    assert (pod.wants(), counters(pod).retries_failed) == ({"b": 4}, 4)
    pod.wait(2)
    assert pod.wants() == {"a": 1, "b": 4}
    pod.claim("2")
    pod.finish("2")
    pod.settle()
    assert pod.wants() == {"a": 4, "b": 4}
