"""What a runner is given when it starts, and what it leaves behind, with real libraries."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from durable_pools import cgroup
from durable_pools.launch.environment import runner_environment
from durable_pools.settings import Settings
from tests.support.bus import BullBus
from tests.support.waiting import until

LIBRARIES = "tests.apps.libraries"


@pytest.fixture
def bus(server):
    """Nothing here depends on the transport."""
    return BullBus(server.client)


def files_of(journal):
    return [Path(path) for each in journal.entries("files") for path in each["paths"]]


@pytest.mark.parametrize("how", ["crash", "hang"])
def test_a_killed_runners_files_and_shared_memory_are_removed(launch, bus, journal, how):
    launch("hold_files", app=f"{LIBRARIES}.with_temporary_files:worker", max_stalls=0)
    assert bus.result(bus.dispatch("hold_files", how))["status"] == "failed"
    files = files_of(journal)
    assert len(files) == 2
    until(lambda: not any(each.exists() for each in files))


def test_a_worker_removes_what_a_killed_one_left_but_not_a_live_ones(
    launch, bus, journal, tmp_path
):
    (temporary := tmp_path / "tmp").mkdir()
    env = {"TMPDIR": str(temporary)}
    live = launch("echo", env=env).ready()
    (own,) = temporary.iterdir()
    launch("echo", env=env).ready().kill()
    assert len([*temporary.iterdir()]) == 2

    last = launch("echo", env=env).ready()
    last.signal()

    assert (last.exit_code(), [*temporary.iterdir()]) == (0, [own])
    live.signal()
    assert (live.exit_code(), [*temporary.iterdir()]) == (0, [])


@pytest.mark.parametrize("what", ["joblib", "idle executor", "busy executors", "child process"])
def test_a_stop_runs_the_exit_handlers_whatever_a_step_has_started(launch, bus, journal, what):
    worker = launch("use", app=f"{LIBRARIES}.with_executors:worker")
    assert bus.result(bus.dispatch("use", what))["status"] == "completed"
    (runner,) = worker.runners()

    worker.signal()

    assert worker.exit_code() == 0
    assert runner.pid in [each["pid"] for each in journal.entries("atexit")]
    assert ("did not end" in worker.log, "leaked" in worker.log) == (False, False)


@pytest.mark.skipif(os.cpu_count() < 2, reason="one core gives one thread in any case")
@pytest.mark.parametrize(
    ("limit", "processes", "own", "threads"),
    [
        (0.5, 1, {}, 1),
        (2, 2, {}, 1),
        (2, 1, {}, 2),
        (1, 1, {"OMP_NUM_THREADS": "2"}, 2),
        (1, 1, {"OPENBLAS_NUM_THREADS": "2"}, 2),
    ],
)
def test_openblas_gets_its_share_of_the_cpu_limit(limit, processes, own, threads, monkeypatch):
    monkeypatch.setattr(cgroup, "cpu_limit", lambda: limit)
    monkeypatch.setattr(os, "environ", own)
    environment = runner_environment(Settings(processes=processes))
    code = "import json, numpy, threadpoolctl; print(json.dumps(threadpoolctl.threadpool_info()))"
    pools = json.loads(subprocess.check_output([sys.executable, "-c", code], env=environment))
    assert {each["num_threads"] for each in pools} == {threads}


@pytest.mark.parametrize("handler", ["prints", "prints later"])
def test_a_log_handler_that_prints_gives_one_line(launch, bus, handler):
    worker = launch("talk", app=f"{LIBRARIES}.with_logging:worker", env={"HANDLER": handler})
    bus.result(bus.dispatch("talk"))
    until(lambda: "own unended" in worker.log)
    until(lambda: "logged" in worker.log and "printed 1" in worker.log)
    assert [worker.log.count(text) for text in ("printed 1", "logged")] == [1, 1]


def test_a_batch_is_not_in_its_first_members_trace(launch, bus):
    launch("single,batched", app=f"{LIBRARIES}.with_tracing:worker")
    parent = f"00-{7:032x}-{1:016x}-01"
    runs = [bus.dispatch(name, traceparent=parent) for name in ("single", "batched", "batched")]
    assert [bus.result(run)["output"] for run in runs] == [7, 0, 0]


@pytest.mark.parametrize(
    ("files", "app"),
    [
        ({"queue.py": "worker = 1"}, "queue:worker"),
        ({"queue/steps.py": ""}, "queue.steps:worker"),
        ({"queue.py": "jobs = 1", "steps.py": "from queue import jobs"}, "steps:worker"),
    ],
)
def test_a_module_with_a_name_of_the_standard_librarys_is_told_so(launch, tmp_path, files, app):
    for name, text in files.items():
        (tmp_path / "app" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "app" / name).write_text(text)
    worker = launch("it", app=app, cwd=tmp_path / "app")
    assert worker.exit_code() == 2
    assert "standard library has a module named queue" in worker.log.splitlines()[-1]


@pytest.mark.parametrize(
    "code",
    [
        "raise ConnectionError(f'cannot reach {os.environ[\"URL\"]}')",
        "urllib.parse.urlsplit(os.environ['URL']).port",
        "worker = durable_pools.Worker(lifespan=lambda: open(os.environ['URL']))",
    ],
)
def test_a_start_up_error_has_no_urls_password(launch, tmp_path, code):
    text = f"import durable_pools, os, urllib.parse\n{code}\nworker.step('it')(lambda: 1)"
    (tmp_path / "app.py").write_text(text)
    env = {"URL": "postgresql://shop:hunter2/x@db.invalid/shop"}
    worker = launch("it", app="app:worker", cwd=tmp_path, env=env)
    assert worker.exit_code() == 2
    assert ("***" in worker.log.splitlines()[-1], "hunter2" in worker.log) == (True, False)


@pytest.mark.parametrize("step", ["fail", "afail", "sdk.fail", "sdk.afail", "typed", "batched"])
def test_no_frame_of_ours_sends_an_input_to_sentry(launch, bus, journal, step):
    launch(step, app=f"{LIBRARIES}.with_sentry:workers")
    bus.result(run := bus.dispatch(step, {"private": "private"}))
    events = journal.entries("event", run)
    assert events
    assert {module for each in events for module in each["private_in"]} <= {
        f"{LIBRARIES}.with_sentry"
    }


def test_an_sdk_that_lacks_a_part_which_we_use_is_refused(launch, tmp_path):
    text = "import durable_worker\nworker = durable_worker.Worker()\ndel worker._blocking"
    (tmp_path / "app.py").write_text(text)
    worker = launch("it", app="app:worker", cwd=tmp_path)
    assert (worker.exit_code(), "install durable-pools[sdk]" in worker.log) == (2, True)
