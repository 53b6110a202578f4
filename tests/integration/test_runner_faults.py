"""User code blocks, hangs, crashes and raises. The leases and the other steps must not notice."""

import psutil
import pytest

from tests.support.sites import on_one_store
from tests.support.waiting import throughout, until
from tests.support.workers import LEASE


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("step", ["block", "gil"])
@on_one_store
def test_a_step_that_blocks_past_its_lease_runs_once(launch, bus, journal, step):
    workers = [launch(step).ready() for _ in range(2)]
    run, stamps = bus.dispatch(step, 3 * LEASE), set()

    def has_ended():
        assert all(worker.is_ready for worker in workers)
        stamps.update(h["ts"] for h in bus.heartbeats() if h["status"]["inFlight"])
        return bus.results()

    until(has_ended)

    assert bus.result(run)["status"] == "completed"
    assert journal.starts() == 1
    assert len(stamps) >= 3


@pytest.mark.parametrize(("how", "told"), [("segfault", "SIGSEGV at File"), ("exit", "code 7")])
def test_a_poison_job_fails_and_its_neighbours_lose_nothing(launch, bus, journal, how, told):
    worker = launch("hold,die,echo", concurrency=4, max_stalls=1, lease_duration="10m")
    neighbours = [bus.dispatch("hold") for _ in range(3)]
    until(lambda: journal.starts() == 3)

    poison = bus.dispatch("die", how)

    error = bus.result(poison)["error"]
    assert error["message"].startswith(bus.stalled_too_often)
    assert told in error["message"]
    assert error["retryable"] is True
    assert len(bus.failed("die")) == 1
    assert bus.result(bus.dispatch("echo", 1))["output"] == 1
    assert bus.stalls("hold") == 0
    journal.open()
    assert all(bus.result(run)["status"] == "completed" for run in neighbours)
    assert [journal.starts(run) for run in neighbours] == [2, 2, 2]
    assert worker.is_ready


@on_one_store
def test_long_suspects_do_not_keep_the_guilty_job_from_being_found(launch, bus, journal):
    poison = bus.dispatch("die")
    neighbours = [bus.dispatch("hold") for _ in range(3)]
    worker = launch("die,hold", concurrency=4, max_stalls=1)

    assert bus.result(poison)["status"] == "failed"

    assert bus.stalls("hold") == 0
    journal.open()
    assert all(bus.result(run)["status"] == "completed" for run in neighbours)
    until(lambda: len(worker.runners()) == 1)


def test_a_killed_runner_is_replaced_and_its_step_uses_one_stall(launch, bus, journal):
    worker = launch("hold", lease_duration="10m")
    run = bus.dispatch("hold")
    until(journal.starts)

    worker.runners()[0].kill()

    until(lambda: journal.starts() == 2 and bus.stalls("hold") == 1)
    journal.open()
    assert bus.result(run)["status"] == "completed"


def test_a_runner_that_cannot_restart_ends_the_worker_and_its_job_goes_back(launch, bus, journal):
    worker = launch("hold", lease_duration="10m")
    bus.dispatch("hold")
    until(journal.starts)
    journal.open("no-restart")

    worker.runners()[0].kill()

    assert worker.exit_code() == 2
    assert bus.waiting("hold") == 1


@on_one_store
def test_a_killed_workers_runner_dies_too_and_its_step_completes_elsewhere(launch, bus, journal):
    doomed = launch("gil,hold")
    run = bus.dispatch("hold")
    until(journal.starts)
    bus.dispatch("gil", 600)
    until(lambda: journal.starts() == 2)
    (runner,) = doomed.runners()

    doomed.kill()

    until(lambda: is_gone(runner))
    journal.open()
    launch("hold")
    assert bus.result(run)["status"] == "completed"
    assert journal.starts(run) == 2


def test_a_job_that_outlives_too_many_workers_is_failed_through_the_bridge(launch, bus, journal):
    run = bus.dispatch("hold")
    for starts in (1, 2):
        worker = launch("hold", max_stalls=1)
        until(lambda: journal.starts() == starts)  # noqa: B023
        worker.kill()

    launch("hold", max_stalls=1)

    error = bus.result(run)["error"]
    assert error["message"].startswith("remote step worker failed: ")
    assert "stalled more than" in error["message"]
    assert error["retryable"] is True
    assert (journal.starts(), bus.active("hold")) == (2, 0)


@pytest.mark.parametrize("step", ["raise", "raise-sync"])
@on_one_store
def test_any_exception_is_only_a_failed_result(launch, bus, journal, step):
    launch(step)
    names = ["BaseException", "CancelledError", "StopIteration", "SystemExit", "KeyboardInterrupt"]
    for name in names:
        error = bus.result(bus.dispatch(step, name))["error"]
        assert name in error["message"]
        assert "retryable" not in error
    assert bus.result(bus.dispatch(step, "ValueError"))["error"]["message"] == "on purpose"
    assert len(journal.entries("enter")) == 1


@on_one_store
def test_an_async_step_is_interrupted_at_its_timeout_and_its_runner_stays(launch, bus, journal):
    launch("impatient")
    error = bus.result(bus.dispatch("impatient"))["error"]
    assert error == {
        "message": "the step timed out after 0.5s",
        "code": "timeout",
        "retryable": True,
    }
    until(lambda: journal.entries("interrupted"))
    throughout(1.5, lambda: len(journal.entries("enter")) == len(bus.results()) == 1)


@pytest.mark.parametrize("step", ["deaf", "wedge"])
@on_one_store
def test_a_step_that_ignores_its_timeout_costs_its_neighbour_nothing(launch, bus, journal, step):
    worker = launch(f"hold,echo,{step}")
    neighbour = bus.dispatch("hold")
    until(journal.starts)
    (old,) = worker.runners()

    assert bus.result(bus.dispatch(step))["error"]["code"] == "timeout"

    until(lambda: len(journal.entries("enter")) == 2)
    fresh = bus.dispatch("echo")
    bus.result(fresh)
    assert journal.entries("start", fresh)[0]["pid"] != old.pid
    journal.open()
    assert bus.result(neighbour)["status"] == "completed"
    assert journal.starts(neighbour) == 1
    until(lambda: is_gone(old))
    assert len(bus.results()) == 3
