"""SIGTERM neither repeats a step nor strands one."""

import threading

from tests.support.sites import on_one_store
from tests.support.waiting import throughout, until
from tests.support.workers import LEASE


def test_a_step_longer_than_its_lease_runs_once_through_a_drain(launch, bus, journal):
    leaving = launch("hold", concurrency=4)
    runs = [bus.dispatch("hold") for _ in range(2)]
    until(lambda: journal.starts() == 2)
    launch("hold", concurrency=4).ready()

    leaving.drain()

    throughout(2.5 * LEASE, lambda: journal.starts() == 2)
    assert leaving.get("/readyz") == (503, "draining\n")
    assert sum(h["status"].get("draining", False) for h in bus.heartbeats()) == 1
    journal.open()
    assert [bus.result(run)["output"] for run in runs] == 2 * [{"draining": True}]
    assert leaving.exit_code() == 0


def test_at_the_drain_timeout_steps_are_handed_back_with_no_stall(launch, bus, journal):
    leaving = launch("hold", concurrency=4, drain_timeout="500ms", lease_duration="10m")
    runs = [bus.dispatch("hold"), bus.dispatch("hold", priority=2)]
    until(lambda: journal.starts() == 2)

    leaving.signal()

    assert leaving.exit_code() == 0
    assert (bus.waiting("hold"), bus.stalls("hold"), bus.results()) == (2, 0, [])
    journal.open()
    launch("hold")
    assert all(bus.result(run)["status"] == "completed" for run in runs)


def test_a_job_that_arrives_just_after_sigterm_is_left_for_another(launch, bus, journal):
    leaving = launch("hold,echo", concurrency=4)
    bus.dispatch("hold")
    until(journal.starts)

    leaving.drain()
    run = bus.dispatch("echo")

    throughout(0.5, lambda: journal.starts(run) == 0)
    assert (bus.waiting("echo"), bus.active("echo")) == (1, 0)


def test_ten_rolling_restarts_under_load_strand_and_repeat_nothing(launch, bus, journal):
    runs, done = [], threading.Event()

    def feed():
        while not done.wait(0.005):
            runs.append(bus.dispatch("sleep", 0.02))

    def start():  # with a lease that no sweep could outlast, a stranded job stays stranded
        return launch("sleep", concurrency=8, lease_duration="10m").ready()

    worker = start()
    feeder = threading.Thread(target=feed)
    feeder.start()
    try:
        for _ in range(10):
            old, worker = worker, start()
            old.signal()
            assert old.exit_code() == 0
    finally:
        done.set()
        feeder.join()

    until(lambda: len(bus.results()) >= len(runs))
    assert sorted(result["runId"] for result in bus.results()) == sorted(runs)
    assert journal.starts() == len(runs) > 100


@on_one_store
def test_sigterm_while_the_app_is_loading_stops_at_once(launch, journal):
    worker = launch("echo", env={"LIFESPAN": "waits"})
    until(lambda: journal.entries("enter") and worker.get("/healthz")[0])
    worker.signal()
    assert worker.exit_code() == 0
