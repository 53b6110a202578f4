"""What one step does to its runner or its pod stays that step's own problem."""

import signal
import time

import pytest

from durable_pools.queues.readings import Query
from durable_pools.wire.notes import out_of_memory
from tests.integration.stores import OPTIONS
from tests.support.proxy import Proxy
from tests.support.sites import on_one_store
from tests.support.waiting import until
from tests.support.workers import LEASE

APP = "tests.apps.unruly:worker"


@on_one_store
def test_forked_children_cannot_damage_the_runners_messages(launch, bus):
    worker = launch("fork,echo", app=APP, log_level="warning")

    result = bus.result(bus.dispatch("fork"))

    assert result["output"] == [0, 0, 0, 0]
    assert [event["message"] for event in result["events"]] == ["from the step"]
    assert bus.result(bus.dispatch("echo", 1))["output"] == 1
    assert worker.log == ""


@on_one_store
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


@on_one_store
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


def test_a_step_that_kills_its_whole_pod_fails_and_no_other_does(launch, bus, journal):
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

    def has_run_apart(run):
        """It has been started in a runner that the guilty step has not been in."""
        doomed = {each["pid"] for each in journal.entries("start", guilty)}
        return any(each["pid"] not in doomed for each in journal.entries("start", run))

    until(lambda: has_ended(guilty) or any(map(has_run_apart, innocent)), timeout=60)
    journal.open()
    until(lambda: all(map(has_ended, [guilty, *innocent])), timeout=90)

    assert "stalled more than" in bus.result(guilty)["error"]["message"]
    assert [bus.result(run)["status"] for run in innocent] == 2 * ["completed"]


@pytest.mark.parametrize("max_stalls", [None, 1])  # with 1, the killed pod's steps are suspects
def test_a_killed_pods_steps_stop_no_work_in_pods_that_have_long_steps(
    launch, bus, journal, max_stalls
):
    options = {"concurrency": 8, "max_stalls": max_stalls}
    killed = launch("hold", **options)
    for _ in range(4):
        bus.dispatch("hold")
    until(lambda: journal.starts() == 4)
    launch("hold,hold2,echo", **options)
    bus.dispatch("hold2")
    until(lambda: journal.starts() == 5)
    killed.kill()
    until(lambda: bus.stalls("hold") == 4)

    bus.flood("echo", (bus.task("echo", n, f"quick-{n}") for n in range(400)))

    until(lambda: bus.result_count() == 400)
    if max_stalls is None:
        until(lambda: journal.starts() == 409)  # all four run again, beside the long step
    else:
        until(lambda: any(each["status"].get("suspectGroups") for each in bus.heartbeats()))
        launch("hold", **options)
        until(lambda: journal.starts() == 409)


def test_a_healthy_step_that_loses_two_pods_runs_again(launch, bus, journal):
    run = bus.dispatch("hold")
    for starts in (1, 2):
        worker = launch("hold")
        until(lambda: journal.starts() == starts)  # noqa: B023
        worker.kill()
    journal.open()
    launch("hold")
    assert bus.result(run)["status"] == "completed"


async def test_a_step_that_needs_too_much_memory_fails_for_good_and_says_why(
    launch, bus, journal, store
):
    """The test stands in for the kubelet, and for the operator, which sees how a container ends."""
    run, tasks = bus.dispatch("hog", "now"), store.layout.task_queue("hog")
    journal.open("now")
    operator = store.site.backend(None, None).queue([tasks], OPTIONS)
    for _ in range(2):
        launch("hog", app=APP, lease_duration="10m").exit_code()
        (reading,) = await store.observer().read([Query(tasks)])
        assert await operator.requeue_jobs_of(*reading.holders, out_of_memory(1)) == 1
    await operator.close()

    launch("hog", app=APP)

    error = bus.result(run)["error"]
    assert ("ran out of memory" in error["message"], error["retryable"]) == (True, False)
    assert journal.starts() == 2


@on_one_store
def test_a_worker_whose_clock_is_behind_obeys_a_cancellation(launch, bus, journal, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import time\nreal = time.time_ns\ntime.time_ns = lambda: real() - 3600 * 10**9\n"
    )
    launch("hold", env={"PYTHONPATH": str(tmp_path)})
    run = bus.dispatch("hold")
    until(lambda: journal.starts() and bus.listeners())
    bus.cancel(run)
    assert bus.result(run)["error"]["code"] == "cancelled"


def test_a_large_result_on_a_slow_link_costs_no_bystander_its_lease(launch, bus, journal, site):
    with Proxy(site.port) as proxy:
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


@on_one_store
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
