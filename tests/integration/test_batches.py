"""Batches, in real workers."""

from functools import partial

import pytest

from tests.support.proxy import Proxy
from tests.support.sites import on_one_store
from tests.support.waiting import throughout, until


@pytest.fixture
def launch(launch):
    return partial(launch, app="tests.apps.flow:worker")


def test_a_backlog_runs_in_full_batches_and_each_input_gets_its_own_result(launch, bus, journal):
    runs = [bus.dispatch("doubled", n) for n in range(20)]
    launch("doubled")
    assert [bus.result(run)["output"] for run in runs] == list(range(0, 40, 2))
    assert [len(each["values"]) for each in journal.entries("batch")] == [8, 8, 4]


@pytest.mark.parametrize(
    ("guilty", "message"),
    [
        ("error", "KeyError: 'gone'"),
        ("raise", "one of these is bad"),
        ("drop", "the batch doubled returned 0 outputs for 1 inputs"),
        ("crash", "its runner exited with code 9"),
        ({}, "invalid input for doubled"),
    ],
)
@on_one_store
def test_a_guilty_input_fails_alone(launch, bus, guilty, message):
    runs = [bus.dispatch("doubled", value) for value in [0, 1, 2, 3, 4, guilty, 6, 7]]
    launch("doubled")
    results = [bus.result(run) for run in runs]
    assert [each.get("output") for each in results] == [0, 2, 4, 6, 8, None, 12, 14]
    assert message in results[5]["error"]["message"]


@on_one_store
def test_an_input_that_hangs_times_out_alone(launch, bus):
    runs = [bus.dispatch("hanging", value) for value in [1, "hang", 3, 4]]
    launch("hanging")
    results = [bus.result(run) for run in runs]
    assert [each.get("output") for each in results] == [1, None, 3, 4]
    assert results[1]["error"]["code"] == "timeout"


def test_concurrency_counts_batches_and_one_input_can_be_cancelled(launch, bus, journal):
    runs = [bus.dispatch("doubled", "hold") for _ in range(30)]
    launch("doubled", concurrency=2)
    until(lambda: len(journal.entries("batch")) == 2 and bus.listeners())
    until(lambda: [each["status"]["inFlight"] for each in bus.heartbeats("doubled")] == [2])
    assert bus.heartbeats("doubled")[0]["status"]["batchSize"] == 8

    bus.cancel(cancelled := journal.entries("batch")[0]["runs"][3])

    assert bus.result(cancelled)["error"]["code"] == "cancelled"
    throughout(0.5, lambda: (bus.active("doubled"), bus.result_count()) == (15, 1))
    journal.open()
    assert {bus.result(run)["status"] for run in runs if run != cancelled} == {"completed"}


def test_half_of_a_batch_can_ask_to_wait_while_the_other_half_runs(launch, bus):
    runs = [bus.dispatch("uneven", value) for value in ["waits", 1, "bad", 3]]
    worker = launch("uneven", concurrency=2)
    assert [bus.result(run).get("output") for run in runs] == ["waits", 1, None, 3]
    assert worker.is_ready


def test_the_halves_of_a_batch_that_keeps_failing_keep_to_its_rate(launch, bus, journal):
    runs = [bus.dispatch("outage", n) for n in range(8)]
    launch("outage", concurrency=8)
    assert {bus.result(run)["error"]["message"] for run in runs} == {"the provider is down"}
    starts = sorted(each["at"] for each in journal.entries("start"))
    assert min(later - earlier for earlier, later in zip(starts, starts[8:], strict=False)) >= 1


def test_a_backlog_fills_large_batches_however_slowly_they_are_claimed(launch, bus, journal, site):
    bus.flood("large", (bus.task("large", n, f"run-{n}") for n in range(512)))
    with Proxy(site.port) as proxy:
        proxy.bytes_a_second = 400_000  # so each claim takes about half of max_wait
        launch("large", port=proxy.port, lease_duration="1m")
        until(lambda: bus.result_count() == 512)
    assert [each["size"] for each in journal.entries("batch")] == [256, 256]


def test_the_batches_of_a_lost_pod_run_again_whole_and_at_once(launch, bus, journal):
    bus.flood("large", (bus.task("large", "hold", f"run-{n}") for n in range(256)))
    lost = launch("large")
    until(lambda: journal.entries("batch"))
    lost.kill()
    launch("large")
    until(lambda: len(journal.entries("batch")) == 2)
    assert [each["size"] for each in journal.entries("batch")] == [256, 256]


def test_the_time_that_a_batch_takes_to_gather_is_not_reported_as_its_steps_own(launch, bus):
    """A rollout's candidate has a small share of the jobs, so its batches gather for longer."""
    launch("patient").ready()
    bus.result(bus.dispatch("patient", 1))
    (heartbeat,) = until(lambda: [x for x in bus.heartbeats() if x["status"]["queue"]["finished"]])
    assert heartbeat["status"]["queue"]["runMs"] < 1000
