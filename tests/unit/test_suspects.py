"""Who is blamed for a death, and how a pod makes room for its suspects."""

import pytest

from durable_pools.supervisor import scheduler
from durable_pools.supervisor.blame import after_claim
from durable_pools.supervisor.transitions import MAX_DUE_SECONDS, MAX_SUSPECT_WAIT_SECONDS
from durable_pools.supervisor.trouble import Trouble
from durable_pools.wire.notes import Note, out_of_memory
from tests.support.job_table import Pod


def suspects(pod, *runs, **options):
    jobs = pod.claim(*runs, **{"stalls": 2} | options)
    pod.resume()
    return jobs


def status_of(pod, trouble=None):
    trouble = trouble or Trouble()
    trouble.observe(pod.table.states, pod.runners, pod.now)
    return trouble.status()


@pytest.mark.parametrize(
    ("stored", "stalls", "judged"),
    [
        (b"", 1, b"s1"),
        (b"s1i1r9", 2, b"s1i1r9"),  # it was waiting
        (b"s2a8", 3, b"s2g4"),  # it was one of a group
        (b"s2a8", 2, b"s2a8"),  # it was handed back by a worker that lost the reply
        (b"s2a1g1", 3, b"s3g1"),
        (out_of_memory(5), 1, b"s0g3m1"),
        (out_of_memory(1), 1, b"s1g1m1"),
        (b"s2a1" + out_of_memory(6), 3, b"s2g3m1"),  # other jobs had joined it
        (b"", 3, b"s2"),  # a suspect starts only under a note
        (b"", 4, b"s4"),
        (b"z7 what is this?", 1, b"s1"),
    ],
)
def test_a_stall_counts_only_if_the_job_may_have_caused_it(stored, stalls, judged):
    note, is_too_large = after_claim(Note.from_wire(stored), stalls, max_stalls=3)
    assert (note.to_wire(), is_too_large) == (judged, False)


def test_jobs_that_have_stalled_once_run_like_any_others():
    pod = Pod(max_stalls=3)
    pod.claim("long")
    pod.wait(60)
    pod.claim("1", "2", stalls=1)
    assert (pod.running(), pod.wants("a")) == ([["long", "1", "2"]], {"a": 1})


def test_the_suspects_of_a_crash_are_halved_until_one_is_guilty():
    pod = Pod(max_stalls=0)
    pod.claim("1", "2", "guilty", "4")
    pod.crash()
    assert (pod.running(), pod.wants()) == ([["4", "guilty"]], {})
    pod.crash()
    assert (pod.running(), pod.settle()) == ([["guilty"]], [])
    pod.crash()
    assert pod.running() == [["4", "2", "1"]]
    assert pod.settle() == [("guilty", "fail", 1)]


def test_a_long_suspect_makes_way_for_a_new_runner_only_if_memory_allows():
    pod = Pod()
    pod.claim("1", "2")
    pod.crash()
    (runner,) = pod.runners
    assert not scheduler.should_retire(runner, 0.1, lambda: True)
    assert not scheduler.should_retire(runner, 1, lambda: False)
    assert scheduler.should_retire(runner, 1, lambda: True)


def test_a_suspect_keeps_the_new_runner_while_its_stall_is_being_stored():
    pod = Pod()
    pod.claim("innocent", "guilty")
    pod.crash()
    pod.stores_notes = False
    pod.crash()
    assert pod.running() == [[]]
    pod.stores_notes = True
    pod.schedule()
    assert pod.running() == [["guilty"]]


def test_a_busy_runner_makes_way_for_a_suspect_if_memory_allows():
    pod = Pod(runners=2)
    pod.claim("1", "long")
    pod.crash(replace=False)
    for has_room, replaced in ((lambda: False, []), (lambda: True, pod.runners)):
        assert scheduler.runners_in_the_way(pod.table, pod.runners, pod.now, has_room) == replaced


def test_suspects_that_get_no_runner_here_stay_suspects_elsewhere_with_no_stall():
    pod = Pod(max_stalls=0)
    pod.claim("1", "2", "3", "4")
    pod.crash()
    pod.wait(MAX_SUSPECT_WAIT_SECONDS)
    assert pod.handed_back() == {run: {"stalls": 0, "note": b"s0i1g2"} for run in "12"}


def test_suspects_start_together_once_the_store_has_their_notes_and_every_result():
    pod = Pod(max_stalls=3, runners=2)
    pod.claim("before")
    pod.stores_notes = False
    jobs = suspects(pod, "1", "2")
    assert (pod.running(), pod.wants()) == ([["before"], []], {})
    pod.finish("before")
    pod.resume()
    pod.settle()
    assert pod.running() == [[], []]
    pod.stores_notes = True
    pod.schedule()
    assert (pod.running(), pod.wants()) == ([["1", "2"], []], {})
    assert {Note.from_wire(job.note).among for job in jobs} == {2}
    assert status_of(pod) == {"isolating": True}


@pytest.mark.parametrize(("stalls", "takes_other_work"), [(2, True), (3, False)])
def test_a_long_step_that_was_only_unlucky_keeps_a_pod_for_its_last_chance_alone(
    stalls, takes_other_work
):
    pod = Pod(max_stalls=3)
    suspects(pod, "1", stalls=stalls, note=b"s%di1" % stalls)
    pod.wait(11)
    assert (pod.running(), bool(pod.wants())) == ([["1"]], takes_other_work)


def test_a_pod_with_a_long_step_passes_over_suspects_and_says_how_many_pods_they_need():
    pod = Pod(max_stalls=3)
    pod.claim("long")
    pod.wait(60)
    suspects(pod, "1", "2", "3", note=b"s2i1g2")
    assert (pod.running(), pod.wants("a")) == ([["long"]], {"a": 3})
    assert status_of(pod) == {"suspectGroups": 2}
    pod.wait(MAX_DUE_SECONDS)
    assert (sorted(pod.handed_back()), pod.wants()) == (["1", "2", "3"], {"b": 4})
    pod.wait(0.3)
    assert pod.wants("a") == {"a": 3}


@pytest.mark.parametrize("queues", [["a"], ["a", "b", "timed"]])
def test_a_busy_pod_soon_leaves_suspects_for_long_enough_that_a_polling_pod_finds_them(queues):
    pod = Pod(max_stalls=3)
    pod.claim("long")
    pod.wait(60)
    is_left = {queue: [] for queue in queues}
    for queue in queues * 3:
        suspects(pod, "1", queue=queue, note=b"s2i1g1")
        pod.wait(MAX_DUE_SECONDS)
        assert list(pod.handed_back()) == ["1"]
        pod.wait(0.9)  # an idle pod polls every 0.8 s
        is_left[queue].append(not pod.wants(queue))
    assert is_left == {queue: [False, False, True] for queue in queues}


@pytest.mark.parametrize(("began_at", "makes_room"), [(0, False), (20, True)])
def test_a_pod_makes_room_in_the_end_for_a_suspect_that_newer_jobs_overtake(began_at, makes_room):
    pod = Pod(max_stalls=3)
    note = b"s2i1t%d" % (pod.store_ms + 10_000)
    pod.now = began_at
    pod.claim("long")
    pod.now = 45
    suspects(pod, "1", note=note)
    pod.wait(MAX_DUE_SECONDS)
    assert (pod.settle() == [], pod.wants("b") == {}) == (makes_room, makes_room)


def test_a_suspect_that_runs_out_of_memory_alone_in_a_new_runner_fails_for_good():
    pod = Pod(max_stalls=3)
    pod.claim("earlier")
    pod.finish("earlier")
    pod.settle()
    suspects(pod, "1", stalls=1, note=out_of_memory(2))
    assert pod.running() == [[]]
    assert scheduler.runners_in_the_way(pod.table, pod.runners, pod.now, bool) == pod.runners
    pod.crash()
    pod.resume()
    assert pod.running() == [["1"]]

    pod.crash(is_out_of_memory=True)

    (settlement,) = pod.table.leases.next_batch(pod.now)
    assert b'"retryable":false' in settlement.message.payload
    assert "ran out of memory" in settlement.reason


def test_one_bad_input_does_not_look_like_an_app_that_cannot_run():
    pod, trouble = Pod(max_stalls=3, concurrency=8), Trouble()
    pod.claim(*"12345678")
    while not pod.settle():
        trouble.crashed(pod.runners[0], "was killed")
        pod.crash()
    assert (trouble.crashes, trouble.status()["crashesInARow"]) == (7, 2)
