"""What one step does to its runner or its pod stays that step's own problem."""

import signal
import time

from tests.support.proxy import Proxy
from tests.support.waiting import until
from tests.support.workers import LEASE

APP = "tests.apps.unruly:worker"


def test_forked_children_cannot_damage_the_runners_messages(launch, bus):
    worker = launch("fork,echo", app=APP, log_level="warning")

    result = bus.result(bus.dispatch("fork"))

    assert result["output"] == [0, 0, 0, 0]
    assert [event["message"] for event in result["events"]] == ["from the step"]
    assert bus.result(bus.dispatch("echo", 1))["output"] == 1
    assert worker.log == ""


def test_a_damaged_stream_ends_that_runner_and_fails_only_the_step_that_did_it(
    launch, bus, journal
):
    launch("scribble,hold", app=APP, max_stalls=1, lease_duration="10m")
    neighbour = bus.dispatch("hold")
    until(journal.starts)

    error = bus.result(bus.dispatch("scribble"))["error"]

    assert "wrote over its messages" in error["message"]
    journal.open()
    assert bus.result(neighbour)["status"] == "completed"


def test_a_step_is_cancelled_once_another_worker_has_taken_its_job(launch, bus, journal):
    sleeper = launch("hold")
    run = bus.dispatch("hold")
    (first,) = until(lambda: journal.entries("start"))
    launch("hold").ready()

    sleeper.signal(signal.SIGSTOP)
    until(lambda: journal.starts() == 2)
    sleeper.signal(signal.SIGCONT)

    (interrupted,) = until(lambda: journal.entries("interrupted"))
    assert interrupted["pid"] == first["pid"]
    journal.open()
    assert bus.result(run)["status"] == "completed"


def test_the_suspects_of_a_crash_go_to_an_idle_pod_while_the_app_reloads(launch, bus, journal):
    journal.open("loaded")
    worker = launch("hold", concurrency=2, lease_duration="10m", env={"LIFESPAN": "waits"})
    runs = [bus.dispatch("hold") for _ in range(2)]
    until(lambda: journal.starts() == 2)
    launch("hold", concurrency=2).ready()
    (journal.folder / "loaded").unlink()
    worker.runners()[0].kill()

    journal.open()

    assert [bus.result(run)["status"] for run in runs] == 2 * ["completed"]
    assert not worker.is_ready


def test_a_step_that_kills_its_whole_pod_takes_no_other_step_down_twice(launch, bus, journal):
    def start():
        return launch("hold,hog", app=APP, concurrency=4, max_stalls=1)

    innocent = [bus.dispatch("hold") for _ in range(2)]
    guilty = bus.dispatch("hog", "now")
    worker = start()
    until(lambda: journal.starts() == 3)
    journal.open("now")
    worker.exit_code()

    def has_ended(run):
        """The kubelet restarts the container as often as it takes."""
        nonlocal worker
        if worker.process.poll() is not None:
            worker = start()
        return any(result["runId"] == run for result in bus.results())

    until(lambda: has_ended(guilty) or sum(map(journal.starts, innocent)) > 2, timeout=60)
    journal.open()
    until(lambda: all(map(has_ended, [guilty, *innocent])), timeout=60)

    assert "stalled more than" in bus.result(guilty)["error"]["message"]
    assert [bus.result(run)["status"] for run in innocent] == 2 * ["completed"]
    assert [journal.starts(run) for run in (guilty, *innocent)] == [2, 2, 2]


def test_a_large_result_on_a_slow_link_costs_no_bystander_its_lease(launch, bus, journal, server):
    with Proxy(server.port) as proxy:
        launch("bulky,hold", app=APP, port=proxy.port)
        bystander = bus.dispatch("hold")
        until(journal.starts)
        launch("hold").ready()  # which would take the job if its lease ran out
        proxy.bytes_a_second = 2_000_000
        size = 3 * LEASE * proxy.bytes_a_second

        assert len(bus.result(bus.dispatch("bulky", size))["output"]) == size

        assert (journal.starts(), bus.stalls("hold")) == (1, 0)
        journal.open()
        assert bus.result(bystander)["status"] == "completed"


def test_live_events_are_bounded_and_the_result_keeps_the_first_thousand(launch, bus):
    control = bus.subscribe("control")
    worker = launch("chatter", app=APP, concurrency=100, log_level="warning").ready()
    began = time.monotonic()

    loudest = bus.dispatch("chatter", 20_000)
    for _ in range(99):
        bus.dispatch("chatter", 50)

    until(lambda: bus.result_count() == 100)
    worker.signal()
    assert worker.exit_code() == 0
    seconds = time.monotonic() - began
    assert 0 < len(control()) <= 1000 * seconds + 200
    assert sum(each["event"]["runId"] == loudest for each in control()) <= 50 * (seconds + 2)
    *kept, note = bus.result(loudest)["events"]
    assert [event["data"] for event in kept] == list(range(1000))
    assert note["message"] == "19000 more events were left out of this result"
