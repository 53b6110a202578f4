"""Application code and its libraries, in real workers."""

import json
import subprocess
import sys

import pytest

from tests.cluster.tools import ROOT
from tests.support.sites import on_one_store
from tests.support.waiting import until

pytestmark = on_one_store

AWKWARD = "tests.apps.awkward:worker"


def app(library, name="worker"):
    return f"tests.apps.libraries.with_{library}:{name}"


def test_an_exit_in_a_steps_own_task_fails_that_step_alone(launch, bus, journal):
    launch("hold,leave", app=AWKWARD)
    bystander = bus.dispatch("hold")
    until(journal.starts)
    assert bus.result(bus.dispatch("leave"))["error"]["message"] == "SystemExit: x"
    journal.open()
    assert (bus.result(bystander)["status"], journal.starts()) == ("completed", 1)


def test_a_forked_process_exits_with_zero(launch, bus):
    worker = launch("fork", app=AWKWARD)
    assert bus.result(bus.dispatch("fork"))["output"] == 0
    assert "from a child" in worker.log


def test_a_runner_is_replaced_after_its_number_of_steps(launch, bus):
    runs = [bus.dispatch("pid") for _ in range(5)]
    launch("pid", app=AWKWARD, max_steps_per_runner=2, concurrency=4)
    pids = [bus.result(run)["output"] for run in runs]
    assert [pids.count(pid) for pid in pids] == [2, 2, 2, 2, 1]


@pytest.mark.parametrize(("step", "max_age"), [("query", 0), ("query", 600), ("aquery", 600)])
def test_django_gets_over_a_dropped_connection(launch, bus, step, max_age):
    launch(step, app=app("django"), env={"MAX_AGE": str(max_age)})
    outputs = [bus.result(bus.dispatch(step, n == 0)).get("output") for n in range(5)]
    assert (outputs[0], outputs[2:]) == (1, [1, 1, 1])


def test_sentry_gets_an_event_for_each_failed_step_with_that_steps_own_scope(launch, bus, journal):
    steps = ["fail", "afail", "sdk.fail", "sdk.afail"]
    launch(",".join(steps), app=app("sentry", "workers"))
    for step in steps:
        bus.dispatch(step, "later")
        for user in ("ada", None):
            bus.result(run := bus.dispatch(step, user))
            (event,) = journal.entries("event", run)
            assert (event["message"], event["user"]) == ("it broke", user and {"id": user})
    assert len(journal.entries("event")) == 2 * len(steps)


def test_def_steps_run_under_gevents_patches(launch, bus):
    launch("nap", app=app("gevent"), env={"PATCH_IN": "module"}, concurrency=4)
    runs = [bus.dispatch("nap", n) for n in range(12)]
    assert [bus.result(run)["output"] for run in runs] == list(range(12))


@pytest.mark.parametrize(("where", "loop"), [("lifespan", "auto"), ("module", "uvloop")])
def test_patches_under_which_steps_would_hang_are_refused_by_name(launch, where, loop):
    worker = launch("nap", app=app("gevent"), env={"PATCH_IN": where}, event_loop=loop)
    assert worker.exit_code() == 2
    assert "gevent" in worker.log.splitlines()[-1]


@pytest.mark.parametrize(("loop", "status"), [("auto", "failed"), ("asyncio", "completed")])
def test_run_step_and_a_worker_agree_about_nest_asyncio(launch, bus, loop, status):
    launch("nested", app=app("nest_asyncio"), event_loop=loop)
    code = (
        "from tests.apps.libraries.with_nest_asyncio import worker\n"
        "from durable_pools.testing import run_step\n"
        f"print(run_step(worker, 'nested', event_loop={loop!r}).status)"
    )
    in_a_test = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip()
    assert (bus.result(bus.dispatch("nested"))["status"], in_a_test) == (status, status)


def test_all_that_a_step_says_is_logged_with_its_run_even_after_dict_config(launch, bus):
    worker = launch("talk", app=app("logging"))
    bus.result(run := bus.dispatch("talk"))
    until(lambda: '"step failed"' in worker.log)  # the supervisor writes its lines at a tick
    of_run = [x for x in map(json.loads, worker.log.splitlines()) if x.get("runId") == run]
    lines = {x["message"]: x for x in of_run if x["logger"] != "durable_pools.steps"}
    assert [*lines] == ["printed 1", "told", "logged", "the step failed: it broke", "unended"]
    assert (lines["told"]["data"], lines["logged"]["order"]) == ({"n": 1}, 7)
    assert lines["logged"]["level"] == "info"
    assert "with_logging.py" in lines["the step failed: it broke"]["exception"]


def test_an_app_can_take_over_logging(launch, bus):
    worker = launch("talk", app=app("logging"), env={"OWN_HANDLER": "1"})
    bus.result(run := bus.dispatch("talk"))
    for message in ("printed 1", "logged", "the step failed: it broke"):
        assert f"own [{run}] {message}" in worker.log.splitlines()


def test_a_terminal_gets_a_line_as_each_step_starts_and_ends(launch, bus):
    worker = launch("echo", log_format="text")
    bus.result(run := bus.dispatch("echo"))
    started, ended = (line for line in worker.log.splitlines() if f"runId={run}" in line)
    assert ("started echo" in started, "echo completed after" in ended) == (True, True)


def test_reload_serves_each_edit_and_outlasts_a_broken_one(launch, bus, tmp_path):
    (folder := tmp_path / "app").mkdir()

    def save(output):
        text = f"import durable_pools\nw = durable_pools.Worker()\nw.step('it')(lambda: {output})"
        (folder / "edited.py").write_text(text)

    save(1)
    worker = launch("it", app="edited:w", cwd=folder, reload=True)
    assert bus.result(bus.dispatch("it"))["output"] == 1
    save("(")
    until(lambda: "waiting for a change" in worker.log)
    run = bus.dispatch("it")
    save(2)
    assert bus.result(run)["output"] == 2
    worker.signal()
    assert worker.exit_code() == 0
