"""Batches, in real workers."""

from functools import partial

import pytest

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
def test_a_guilty_input_fails_alone(launch, bus, guilty, message):
    runs = [bus.dispatch("doubled", value) for value in [0, 1, 2, 3, 4, guilty, 6, 7]]
    launch("doubled")
    results = [bus.result(run) for run in runs]
    assert [each.get("output") for each in results] == [0, 2, 4, 6, 8, None, 12, 14]
    assert message in results[5]["error"]["message"]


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
