"""A worker process on a real store, when nothing goes wrong."""

import json
import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from durable_pools.wire.descriptor import descriptor_hash
from tests.support.bus import now_ms
from tests.support.captures import capture
from tests.support.sites import on_one_store, on_redis
from tests.support.waiting import throughout, until


def test_a_task_from_the_real_engine_gets_its_result(launch, bus):
    launch("demo:echo")
    bus.push("demo-echo", json.dumps(capture("task")["data"]))

    result = bus.result("r-ok")

    assert abs(result.pop("startedAt") - now_ms()) < 30_000
    ids = {"runId": "r-ok", "seq": 0, "stepId": "r-ok:0"}
    assert result == {**ids, "status": "completed", "output": {"n": 1}}
    assert bus.active("demo-echo") == 0


@on_one_store
def test_a_fatal_error_is_reported_as_the_sdk_reports_it(launch, bus):
    launch("fatal")
    assert bus.result(bus.dispatch("fatal"))["error"] == capture("result-fatal")["data"]["error"]


@on_one_store
def test_the_handler_is_chosen_by_name_and_not_by_queue(launch, bus):
    launch("demo:echo")
    error = bus.result(bus.dispatch("demo-echo"))["error"]
    assert error == {"message": "no handler for demo-echo", "retryable": False}


def test_a_step_sees_its_context_and_its_logs_carry_its_ids(launch, bus):
    worker = launch("whoami")
    run = bus.dispatch("whoami", attempt=3, context={"tenant": "t1"})

    assert bus.result(run)["output"] == {
        "step_id": f"{run}:0",
        "attempt": 3,
        "context": {"tenant": "t1"},
        "state": {"model": "loaded"},
    }
    (line,) = (e for e in map(json.loads, worker.log.splitlines()) if e["logger"] == "app")
    assert (line["step"], line["runId"], line["stepId"]) == ("whoami", run, f"{run}:0")


@on_one_store
def test_text_logs_carry_the_ids_too(launch, bus):
    worker = launch("whoami", log_format="text")
    run = bus.dispatch("whoami")
    bus.result(run)
    assert f"INFO    looking at myself step=whoami runId={run} stepId={run}:0" in worker.log


def test_prefix_namespace_and_partition_choose_the_queue(launch, bus):
    elsewhere = bus.under("app-staging")
    bus.dispatch("echo")
    elsewhere.dispatch("echo", group="echo@other")
    launch("echo", prefix="app", namespace="staging", partition="acme")

    assert elsewhere.result(elsewhere.dispatch("echo", 5, group="echo@acme"))["output"] == 5
    assert (bus.waiting("echo"), elsewhere.waiting("echo@other")) == (1, 1)


def test_concurrency_applies_to_each_name_and_no_more_is_claimed(launch, bus, journal):
    runs = [bus.dispatch(name) for name in ("hold", "hold2") for _ in range(5)]
    launch("hold,hold2", concurrency=3)

    until(lambda: journal.starts() == 6)
    throughout(0.5, lambda: (bus.active("hold"), bus.active("hold2")) == (3, 3))
    journal.open()
    assert all(bus.result(run)["status"] == "completed" for run in runs)


def test_a_hot_queue_starves_no_other_under_the_pod_cap(launch, bus, journal):
    for _ in range(300):
        bus.dispatch("echo")
    quiet = [bus.dispatch("other") for _ in range(3)]
    launch("echo,other", concurrency=8, max_in_flight_per_pod=1)

    until(lambda: len(bus.results()) == 303)
    assert set(quiet) <= {entry["key"] for entry in journal.entries("start")[:6]}


def test_the_pod_cap_spans_names(launch, bus, journal):
    for name in ("hold", "hold2") * 4:
        bus.dispatch(name)
    launch("hold,hold2", concurrency=4, max_in_flight_per_pod=3)
    until(lambda: journal.starts() == 3)
    throughout(0.5, lambda: bus.active("hold") + bus.active("hold2") == 3)


def test_higher_priority_runs_first(launch, bus, journal):
    runs = {priority: bus.dispatch("echo", priority=priority) for priority in (1, 3, 2)}
    launch("echo")
    until(lambda: journal.starts() == 3)
    assert [entry["key"] for entry in journal.entries("start")] == [runs[3], runs[2], runs[1]]


def test_a_delayed_job_runs_once_it_is_due(launch, bus):
    launch("echo").ready()
    due = now_ms() + 1000
    assert bus.result(bus.dispatch("echo", delay_ms=1000))["startedAt"] >= due


@on_one_store
def test_steps_are_spread_over_processes(launch, bus, journal):
    def pid_of(run):
        return until(lambda: journal.entries("start", run))[0]["pid"]

    def pid_of_a_quick_step():
        bus.result(run := bus.dispatch("hold", "."))
        return pid_of(run)

    launch("hold", concurrency=4, processes=2)
    first = pid_of(bus.dispatch("hold"))
    until(lambda: pid_of_a_quick_step() != first)  # the only sign that both have reported ready

    runs = [bus.dispatch("hold") for _ in range(3)]

    pids = [first, *map(pid_of, runs)]
    assert [pids.count(pid) for pid in set(pids)] == [2, 2]


@on_one_store
def test_nothing_is_claimed_until_the_lifespan_has_finished(launch, bus, journal):
    run = bus.dispatch("echo")
    worker = launch("echo", env={"LIFESPAN": "waits"})

    until(lambda: journal.entries("enter") and worker.get("/healthz")[0] == 200)
    throughout(0.5, lambda: worker.get("/readyz") == (503, "the app is starting\n"))
    assert (bus.waiting("echo"), bus.heartbeats()) == (1, [])
    journal.open("loaded")
    assert bus.result(run)["status"] == "completed"
    assert worker.is_ready


def test_a_clean_stop_leaves_the_lifespan_and_removes_the_keys(launch, bus, journal):
    worker = launch("echo,other")
    until(lambda: len(bus.heartbeats()) == 2)
    worker.signal()
    assert worker.exit_code() == 0
    assert len(journal.entries("leave")) == 1
    assert bus.worker_key_names() == []


def test_a_second_ctrl_c_hands_running_steps_back(launch, bus, journal):
    worker = launch("hold")
    bus.dispatch("hold")
    until(journal.starts)
    worker.signal(signal.SIGINT)
    until(lambda: "draining" in worker.log)
    worker.signal(signal.SIGINT)
    assert worker.exit_code() == 0
    assert (bus.waiting("hold"), bus.stalls("hold")) == (1, 0)


def test_heartbeat_and_descriptor_are_what_the_engine_expects(launch, bus):
    launch("echo,hold", concurrency=2, instance_id="py-pod-1")
    bus.result(bus.dispatch("echo"))
    bus.dispatch("hold")

    (heartbeat,) = until(lambda: [h for h in bus.heartbeats("hold") if h["status"]["inFlight"]])
    until(lambda: bus.heartbeats("echo")[0]["status"]["queue"]["finished"] == 1)
    assert heartbeat["status"].keys() >= capture("heartbeat-node")["value"]["status"].keys()
    assert heartbeat["status"]["concurrency"] == {"mode": "fixed", "limit": 2}
    descriptor = bus.descriptor("hold", "py-pod-1")
    assert descriptor.keys() == capture("descriptor-node")["value"].keys()
    assert descriptor["steps"] == ["echo", "hold"]
    assert heartbeat["descriptorHash"] == descriptor_hash(descriptor)
    assert 0 < bus.heartbeat_ttl("hold", "py-pod-1") <= 35


@on_one_store
def test_metrics_have_histograms_for_each_step(launch, bus):
    worker = launch("echo,fatal")
    for name in ("echo", "echo", "fatal"):
        bus.result(bus.dispatch(name))

    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(worker.get("/metrics")[1])
        for sample in family.samples
    }
    assert samples["durable_step_wait_seconds_count", "echo"] == 2
    assert samples["durable_step_duration_seconds_count", "fatal"] == 1
    assert samples["durable_steps_total", "failed", "fatal"] == 1
    assert samples["durable_worker_ready",] == 1
    assert worker.get("/nothing")[0] == 404


def test_a_long_step_beats_and_shows_its_events_live(launch, bus, journal):
    beats, control = bus.beats(), bus.subscribe("control")
    launch("report", instance_id="py-1")
    run = bus.dispatch("report")

    def with_progress():  # it may also have had a beat while it waited for the worker to start
        return [beat for beat in beats() if "progress" in beat]

    until(lambda: len(with_progress()) >= 3 and len(control()) == 2)
    assert with_progress()[-1].items() >= {"runId": run, "seq": 0, "stepId": f"{run}:0"}.items()
    assert with_progress()[-1]["progress"] == {"done": 1, "of": 2}
    expected = capture("control-step-progress")["message"]
    assert [(m.keys(), m["event"].keys()) for m in control()] == 2 * [
        (expected.keys(), expected["event"].keys())
    ]
    assert [m["event"]["event"]["data"] for m in control()] == [{"n": 1}, {"done": 1, "of": 2}]

    journal.open()
    events = [{**event, "at": 0} for event in bus.result(run)["events"]]
    assert events == [{**e, "at": 0} for e in capture("result-completed")["data"]["events"]]


@pytest.mark.parametrize("step", ["hold", "thread"])
def test_cancellation_ends_the_runs_step_and_no_other(launch, bus, journal, step):
    launch(step, concurrency=2)
    cancelled, spared = bus.dispatch(step), bus.dispatch(step)
    until(lambda: journal.starts() == 2 and bus.listeners())

    bus.cancel(cancelled)

    assert bus.result(cancelled)["error"]["message"] == f"run {cancelled} was cancelled"
    assert len(journal.entries("interrupted")) == (step == "hold")
    journal.open()
    assert bus.result(spared)["status"] == "completed"


def test_a_cancelled_runs_queued_steps_are_skipped_but_its_compensation_runs(launch, bus, journal):
    launch("hold")
    for seq in (0, 1, -1):
        bus.dispatch("hold", "." if seq else None, runId="doomed", seq=seq)
    until(lambda: journal.starts() and bus.listeners())

    bus.cancel("doomed")

    until(lambda: len(bus.results()) == 3)
    assert {r["seq"]: r["status"] for r in bus.results()} == {
        0: "failed",
        1: "failed",
        -1: "completed",
    }
    assert journal.starts() == 2


@on_one_store
def test_the_engines_trace_is_continued(launch, bus):
    launch("traced")
    run = bus.dispatch("traced", traceparent=capture("task")["data"]["traceparent"])
    assert bus.result(run)["output"] == "0af7651916cd43dd8448eb211c80319c"


@on_one_store
def test_an_adaptive_limit_climbs_under_load(launch, bus):
    # Enough to last through the slower climb that follows a cut, which one pause can cause.
    bus.flood("sleep", [bus.task("sleep", 0.1, f"run-{n}") for n in range(4000)])
    launch("sleep", concurrency="adaptive", adaptive_max=16)

    def at_the_top():
        return [h["status"] for h in bus.heartbeats() if h["status"]["concurrency"]["limit"] == 16]

    (status,) = until(at_the_top)
    assert status["concurrency"] == {"mode": "adaptive", "limit": 16, "min": 1, "max": 16}
    assert status["lastAdjust"]["reason"] == "grow"


def test_with_no_room_in_memory_one_step_runs_and_the_rest_stay_queued(launch, bus, journal):
    for _ in range(4):
        bus.dispatch("hold")
    launch("hold", concurrency="adaptive", adaptive_min=4, adaptive_ram_ceiling_pct=0.001)

    until(lambda: [h for h in bus.heartbeats() if h["status"].get("heldBy") == "ram_ceiling"])
    until(journal.starts)
    assert (bus.active("hold"), bus.waiting("hold")) == (1, 3)
    journal.open()
    until(lambda: len(bus.results()) == 4)


@on_redis
def test_thirty_names_need_four_connections(launch, bus, server):
    names = ",".join(f"step-{n}" for n in range(30))
    launch(names, app="tests.benchmarks.ours:worker", concurrency=64)
    until(lambda: len(bus.heartbeats()) == 30 and bus.listeners())
    assert bus.result(bus.dispatch("step-29", 1))["output"] == 1
    assert sum(client["user"] != "default" for client in server.client.client_list()) <= 4
