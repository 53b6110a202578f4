"""From a run's id to its cause: the plugin's verbs and the log, on real workers and stores."""

import json
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

from durable_pools.testing import Harness, load_record
from durable_pools.wire.directives import Directives
from tests.apps import failing
from tests.support.bus import now_ms
from tests.support.local_cluster import LocalCluster
from tests.support.sites import on_one_store
from tests.support.waiting import until

POD, OTHER_POD = "pool-5d8f7c-aaaaa", "pool-5d8f7c-bbbbb"


@pytest.fixture
def folder():
    """A short path, since a socket's may have only about 100 characters."""
    yield Path(path := tempfile.mkdtemp())
    shutil.rmtree(path)


@pytest.fixture
def cluster(folder, site, launch, monkeypatch):
    return LocalCluster(folder, site, launch, monkeypatch)


def step_lines(worker, run):
    lines = (json.loads(x) for x in worker.log.splitlines() if '"durable_pools.steps"' in x)
    return [line for line in lines if line["runId"] == run]


def test_a_failure_names_its_pod_outlives_it_and_can_be_replayed(cluster, site, bus, tmp_path):
    site.put_directives(["price"], Directives(images={"pool-5d8f7c": "shop:1"}).to_wire().decode())
    worker = cluster.start(POD, "price")
    order = {"name": "é\ud83d", "cents": 1e21}
    result = bus.result(run := bus.dispatch("price", order, seq=4, attempt=2, context={"a": 1}))
    worker.signal()
    assert worker.exit_code() == 0
    cluster.pods.clear()

    assert result["error"]["message"] == "KeyError: 'total'"
    assert result["error"]["stack"].splitlines()[1].endswith(", in price")
    said = f"Failed in pod {POD}, release pool-5d8f7c, image shop:1"
    assert [event["message"] for event in result["events"]] == [said]
    assert [x["message"] for x in step_lines(worker, run)] == ["step started", "step failed"]

    printed = cluster.plugin("failures", "pool", "--run", run, "--json").stdout
    (file := tmp_path / "record.json").write_text(printed, encoding="utf-16")
    record = load_record(file)
    assert (record.pod, record.image, record.attempt) == (POD, "shop:1", 2)
    assert (record.task["input"], record.traceback) == (order, result["error"]["stack"])
    assert [line[9:] for line in record.log] == ["INFO entering price", "INFO pricing"]
    with Harness(failing.worker) as harness:
        again = harness.replay(record).error["message"]
    assert again == f"resumed {run}:4 at {{'page': 3}} with {{'rate': 2}}"


@on_one_store
def test_run_shows_each_step_wherever_it_is(cluster, bus, journal, folder):
    first = cluster.start(POD, "hold,later,refuse")
    bus.dispatch("hold", "never", runId="another")
    bus.dispatch("later", runId="run", seq=1)
    bus.result(bus.dispatch("refuse", runId="run", seq=0))
    until(lambda: journal.starts() == 2)
    cluster.start(OTHER_POD, "hold,later,refuse")
    bus.dispatch("hold", "gate\x1b[2J", runId="run", seq=2)
    until(lambda: journal.starts() == 3)
    bus.dispatch("hold", runId="ahead")
    bus.dispatch("hold", runId="run", seq=3)
    cluster.pool["status"] |= {"readyReplicas": 2, "active": 2, "scalingReason": "At maxReplicas."}

    report = until(lambda: (found := cluster.json("run", "run"))["failures"] and found)
    put_off, running, waiting = report["steps"]
    assert (put_off["state"], put_off["why"]) == ("put off", "It raised RetryAfter.")
    assert put_off["until"] == pytest.approx(now_ms() + 600_000, abs=120_000)
    assert (running["state"], running["pod"], running["image"]) == ("running", OTHER_POD, "shop:1")
    assert (running["progress"], len(running["log"])) == ({"done": 1}, 2)
    assert 0 <= now_ms() - running["startedAt"] < 120_000
    assert (waiting["state"], waiting["place"]) == ("waiting", 2)
    assert waiting["why"].endswith("with 2 running in 2 pods. At maxReplicas.")
    assert [(x["errorType"], x["message"]) for x in report["failures"]] == [
        ("FatalError", "declined")
    ]

    text = cluster.plugin("run", "run").stdout
    assert "INFO waiting at gate\\x1b[2J" in text
    assert f"kubectl durable failures pool -n shop --record {report['failures'][0]['id']}" in text
    assert cluster.plugin("run", "ru").exit_code == 1
    assert stat.S_IMODE((folder / POD / "durable-pools.sock").stat().st_mode) == 0o600
    assert until(lambda: step_lines(first, "another"))[0]["message"] == "step started"


@on_one_store
def test_a_crash_a_timeout_and_a_batchs_member_each_leave_a_record_and_log_lines(cluster, bus):
    worker = cluster.start(POD, "segfault,stick,halve", max_stalls=0)
    runs = [bus.dispatch("halve", number) for number in (2, 0, 4)] + [bus.dispatch("stick")]
    results = list(map(bus.result, runs))
    results.append(bus.result(crashed := bus.dispatch("segfault")))
    until(lambda: len(cluster.json("failures", "pool")["items"]) == 4)

    member, stuck, crash = (
        cluster.json("failures", "pool", "--run", x) for x in (runs[1], runs[3], crashed)
    )
    assert (member["task"]["input"], member["log"][-1][9:]) == (0, "INFO halving 3")
    assert (stuck["errorType"], "in stick\n" in stuck["traceback"]) == ("Timeout", True)
    assert (crash["errorType"], "in segfault\n" in crash["traceback"]) == ("Crash", True)
    assert crash["log"][-1].endswith("WARNING about to read page 0")
    assert "segfault  Crash  2 records" in cluster.plugin("failures", "pool").stdout
    assert [POD in str(each.get("events")) for each in results] == [False, True, False, True, True]
    outcomes = "completed", "failed", "completed", "timed out", "crashed"
    for run, outcome in zip([*runs, crashed], outcomes, strict=True):
        lines = step_lines(worker, run)
        assert [each["message"] for each in lines] == ["step started", f"step {outcome}"]
        assert {each["stepId"] for each in lines} == {f"{run}:0"}


@on_one_store
def test_the_record_of_a_thread_that_cannot_be_stopped_says_where_it_was(cluster, bus):
    cluster.start(POD, "hang")
    bus.result(run := bus.dispatch("hang"))
    until(lambda: cluster.json("run", run)["failures"])
    log = cluster.json("failures", "pool", "--run", run)["log"]
    assert "is here:" in log[-2]
    assert log[-1].endswith(", in hang")


@on_one_store
def test_a_workflows_failure_is_recorded_with_its_type_and_traceback(cluster, bus):
    cluster.start(POD, "sdk.double", workflows="totalflow", app="tests.apps.sdk:worker")
    turn = {"taskId": "t", "runId": "flow", "workflow": "totalflow", "input": {}, "history": []}
    bus.push("totalflow", json.dumps(turn))
    until(lambda: cluster.json("run", "flow")["failures"])
    record = cluster.json("failures", "pool", "--run", "flow")
    assert (record["errorType"], record["task"]) == ("KeyError", turn)
    assert record["traceback"].splitlines()[1].endswith(", in totalflow")


@on_one_store
def test_records_stay_within_their_bounds_and_go_when_they_are_switched_off(cluster, bus, server):
    worker = cluster.start(POD, "refuse", max_failure_records=3)
    runs = [bus.dispatch("refuse") for _ in range(9)] + [
        bus.dispatch("refuse", "x" * 2**20, attempt=3)
    ]
    bus.result(runs[-1])
    until(lambda: cluster.json("run", runs[-1])["failures"])
    until(lambda: len(server.client.keys("*pool:failure:*")) == 3)
    large = cluster.json("failures", "pool", "--run", runs[-1])
    assert (large["task"], large["attempt"], "maxFailureBytes" in large["leftOut"]) == (
        None,
        3,
        True,
    )

    worker.kill()
    worker = cluster.start(OTHER_POD, "refuse", max_failure_records=0)
    assert OTHER_POD in bus.result(bus.dispatch("refuse"), timeout=60)["events"][-1]["message"]
    worker.signal()
    assert (worker.exit_code(), server.client.keys("*pool:failure*")) == (0, [])
