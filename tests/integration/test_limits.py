"""Limits and RetryAfter, in real workers."""

import signal
import time
from functools import partial
from itertools import accumulate, pairwise

import pytest

from tests.apps.journal import is_alive
from tests.integration.test_directives import direct
from tests.support.proxy import Proxy
from tests.support.sites import on_one_store, on_redis
from tests.support.waiting import throughout, until
from tests.support.workers import LEASE


@pytest.fixture
def launch(launch):
    return partial(launch, app="tests.apps.flow:worker", concurrency=8)


def times(journal, what="start", run=None):
    return sorted(entry["at"] for entry in journal.entries(what, run))


def most_at_once(journal):
    changes = [(at, 1) for at in times(journal)] + [(at, -1) for at in times(journal, "end")]
    return max(accumulate(change for _, change in sorted(changes)))


def test_two_workers_keep_to_one_concurrency(launch, bus, journal):
    for worker in [launch("few", lease_duration="30s") for _ in range(2)]:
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


@on_redis
def test_waiting_for_a_permit_holds_up_no_other_step_and_is_no_busy_loop(
    launch, bus, journal, server
):
    launch("few,free", max_in_flight_per_pod=4)
    for _ in range(10):
        bus.dispatch("few", "hold")
    until(lambda: journal.starts() == 3)
    assert bus.result(bus.dispatch("free", 1))["output"] == 1

    began = time.monotonic()
    server.client.config_resetstat()
    throughout(2, lambda: journal.starts() == 3)

    calls = server.client.info("commandstats")["cmdstat_evalsha"]["calls"]
    assert calls / (time.monotonic() - began) < 20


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


def test_a_pool_changes_a_limit_and_limits_an_sdk_step_without_a_restart(launch, bus, site):
    entry = {"name": "sdk", "steps": ["sdk.double"], "rate": "2/h"}
    direct(site, ["sdk.double"], {"limits": [entry]})
    launch("sdk.double", app="tests.apps.sdk:worker")
    for _ in range(6):
        bus.dispatch("sdk.double", {"n": 1})
    until(lambda: bus.result_count() == 2)
    throughout(1, lambda: bus.result_count() == 2)

    direct(site, ["sdk.double"], {"limits": [entry | {"rate": "5/h"}]})

    until(lambda: bus.result_count() == 5)
    assert bus.waiting("sdk.double") == 1


@on_one_store
def test_retry_after_publishes_nothing_and_frees_the_slot(launch, bus, journal):
    launch("refused", concurrency=1)
    run = bus.dispatch("refused", 3)  # longer than its lease
    until(lambda: any(each["status"].get("deferred") for each in bus.heartbeats("refused")))
    assert bus.result(bus.dispatch("refused", 0))["status"] == "completed"
    journal.open()
    so_far = journal.starts(run)  # it asks to wait each time, until the gate is open

    result = bus.result(run)

    starts = times(journal, run=run)
    assert (result["status"], result["output"]) == ("completed", 1)
    assert 2 <= len(starts) <= so_far + 1
    assert min(later - earlier for earlier, later in pairwise(starts)) >= 3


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


@on_one_store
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


@on_one_store
def test_a_deferred_step_can_be_cancelled(launch, bus, journal):
    launch("refused")
    run = bus.dispatch("refused", 600)
    until(lambda: journal.starts() and bus.listeners())
    bus.cancel(run)
    assert bus.result(run)["error"]["code"] == "cancelled"


def test_an_outage_that_outlasts_a_lease_frees_no_permit(launch, bus, journal, site):
    with Proxy(site.port) as slow, Proxy(site.port) as quick:
        launch("few", port=slow.port)
        for _ in range(9):
            bus.dispatch("few", "hold")
        until(lambda: journal.starts() == 3)
        other = launch("few", port=quick.port).ready()
        slow.block()
        quick.block()
        throughout(LEASE + 0.2, lambda: journal.starts() == 3)

        quick.unblock()
        other.ready()
        throughout(0.5, lambda: journal.starts() == 3)
        slow.unblock()

        throughout(1, lambda: journal.starts() == 3)
        journal.open()
        until(lambda: bus.result_count() == 9)
    assert (most_at_once(journal), journal.starts()) == (3, 9)


def test_a_step_that_ignores_its_timeout_has_stopped_before_its_permit_or_its_failure_goes(
    launch, bus, journal
):
    runs = [bus.dispatch("deaf") for _ in range(4)]
    launch("deaf")
    assert bus.result(runs[0])["error"]["code"] == "timeout"
    assert not is_alive(journal.entries("start", runs[0])[0])
    until(lambda: journal.starts() == 4)
    assert max(each["others"] for each in journal.entries("start")) <= 1


def test_a_step_that_has_asked_to_wait_keeps_its_turn(launch, bus, journal):
    for worker in [launch("in_turn") for _ in range(3)]:
        worker.ready()
    run = bus.dispatch("in_turn", True)
    until(journal.starts)
    bus.flood("in_turn", (bus.task("in_turn", False, f"later-{n}") for n in range(300)))
    bus.result(run)
    assert [each["key"] for each in journal.entries("start")].index(run, 1) < 30


def test_deferred_steps_of_a_dead_pod_wait_out_their_time_with_no_blame(launch, bus, journal):
    doomed = launch("refused", max_stalls=0)
    for _ in range(20):
        bus.dispatch("refused", 600)

    def holds_them(worker):
        statuses = (each["status"] for each in bus.heartbeats("refused"))
        return {each["startedAt"] for each in statuses if each.get("deferred") == 20} - worker

    first = until(lambda: holds_them(set()))
    doomed.kill()
    launch("refused", max_stalls=0)

    until(lambda: holds_them(first) and bus.stalls("refused") == 0)
    assert (journal.starts(), bus.results()) == (20, [])
