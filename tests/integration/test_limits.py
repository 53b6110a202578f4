"""Limits and RetryAfter, in real workers."""

import signal
from functools import partial
from itertools import accumulate

import pytest

from tests.integration.test_directives import direct
from tests.support.waiting import throughout, until


@pytest.fixture
def launch(launch):
    return partial(launch, app="tests.apps.flow:worker", concurrency=8)


def times(journal, what="start", run=None):
    return sorted(entry["at"] for entry in journal.entries(what, run))


def most_at_once(journal):
    changes = [(at, 1) for at in times(journal)] + [(at, -1) for at in times(journal, "end")]
    return max(accumulate(change for _, change in sorted(changes)))


def test_two_workers_keep_to_one_concurrency(launch, bus, journal):
    for worker in [launch("few"), launch("few")]:
        worker.ready()
    for _ in range(60):
        bus.dispatch("few")
    until(lambda: bus.result_count() == 60)
    assert most_at_once(journal) == 3


def test_no_window_of_a_second_has_more_starts_than_the_rate(launch, bus, journal):
    for worker in [launch("paced"), launch("paced")]:
        worker.ready()
    for _ in range(70):
        bus.dispatch("paced")
    until(lambda: bus.result_count() == 70)
    starts = times(journal)
    assert min(later - earlier for earlier, later in zip(starts, starts[20:], strict=False)) >= 1


def test_waiting_for_a_permit_holds_up_no_other_step_and_is_no_busy_loop(
    launch, bus, journal, server
):
    launch("few,free", max_in_flight_per_pod=4)
    for _ in range(10):
        bus.dispatch("few", "hold")
    until(lambda: journal.starts() == 3)
    assert bus.result(bus.dispatch("free", 1))["output"] == 1

    server.client.config_resetstat()
    throughout(2, lambda: journal.starts() == 3)

    assert server.client.info("commandstats")["cmdstat_evalsha"]["calls"] < 40


def test_a_killed_workers_permits_come_back(launch, bus, journal):
    doomed = launch("few")
    for _ in range(3):
        bus.dispatch("few", "hold")
    until(lambda: journal.starts() == 3)
    doomed.signal(signal.SIGKILL)
    journal.open()
    launch("few")
    until(lambda: bus.result_count() == 3)


def test_a_charge_from_a_def_step_makes_the_next_start_wait(launch, bus, journal):
    runs = [bus.dispatch("costly", 200), bus.dispatch("costly", 0)]
    launch("costly")
    assert bus.result(runs[1])["status"] == "completed"
    first, second = times(journal)
    assert second - first >= 2


def test_a_pool_changes_a_limit_and_limits_an_sdk_step_without_a_restart(launch, bus, journal):
    entry = {"name": "sdk", "steps": ["sdk.double"], "rate": "2/h"}
    direct(bus, ["sdk.double"], {"limits": [entry]})
    launch("sdk.double", app="tests.apps.sdk:worker")
    for _ in range(6):
        bus.dispatch("sdk.double", {"n": 1})
    until(lambda: bus.result_count() == 2)
    throughout(1, lambda: bus.result_count() == 2)

    direct(bus, ["sdk.double"], {"limits": [entry | {"rate": "5/h"}]})

    until(lambda: bus.result_count() == 5)
    assert bus.waiting("sdk.double") == 1


def test_retry_after_publishes_nothing_and_frees_the_slot(launch, bus, journal):
    launch("refused", concurrency=1)
    run = bus.dispatch("refused", 3)  # longer than its lease
    until(lambda: any(each["status"].get("deferred") for each in bus.heartbeats("refused")))
    assert bus.result(bus.dispatch("refused", 0))["status"] == "completed"
    journal.open()

    result = bus.result(run)

    first, second = times(journal, run=run)
    assert (result["status"], result["output"], second - first >= 3) == ("completed", 1, True)


def test_retry_after_pauses_the_steps_limits_in_every_worker(launch, bus, journal):
    for worker in [launch("refused-limited"), launch("refused-limited")]:
        worker.ready()
    bus.dispatch("refused-limited", 4)
    until(lambda: any(each["status"].get("deferred") for each in bus.heartbeats()))
    journal.open()
    for _ in range(20):
        bus.dispatch("refused-limited", 0)
    until(lambda: bus.result_count() == 21)
    first, second, *_ = times(journal)
    assert second - first >= 4


def test_retry_after_becomes_a_retryable_failure_in_the_end(launch, bus, journal):
    launch("refused", max_retry_after="2s")
    error = bus.result(bus.dispatch("refused", 0.5))["error"]
    assert (error["code"], error.get("retryable")) == ("retry_after_exceeded", None)
    assert journal.starts() > 1


@pytest.mark.parametrize("step", ["refused", "refused-limited"])
def test_a_drain_hands_a_deferred_step_to_another_worker_which_waits_too(
    launch, bus, journal, step
):
    leaving, run = launch(step), bus.dispatch(step, 5)
    until(journal.starts)
    leaving.signal()
    assert (leaving.exit_code(), bus.active(step), bus.results()) == (0, 0, [])
    journal.open()
    launch(step)
    assert bus.result(run)["status"] == "completed"
    first, second = times(journal)
    assert second - first >= 5


def test_a_deferred_step_can_be_cancelled(launch, bus, journal):
    launch("refused")
    run = bus.dispatch("refused", 600)
    until(lambda: journal.starts() and bus.listeners())
    bus.cancel(run)
    assert bus.result(run)["error"]["code"] == "cancelled"
