"""Apps written for the engine's Python SDK run unchanged."""

import json

from tests.support.sites import on_one_store
from tests.support.waiting import until

APP = "tests.apps.sdk:everything"


def turn(bus, workflow, group, history=()):
    task = {"taskId": f"t{len(history)}", "runId": "flow", "workflow": workflow, "input": {"n": 1}}
    bus.push(group, json.dumps({**task, "history": history, "group": group, "attempt": 1}))


@on_one_store
def test_a_list_of_workers_is_served_at_the_concurrency_that_all_can_bear(launch, bus):
    launch("sdk.double,sdk.second", app=APP)

    doubled = bus.result(bus.dispatch("sdk.double", 4))

    assert doubled["output"] == 8
    assert [event["message"] for event in doubled["events"]] == ["doubling"]
    assert bus.result(bus.dispatch("sdk.second", 4))["output"] == 4
    assert until(bus.heartbeats)[0]["status"]["concurrency"]["limit"] == 3


@on_one_store
def test_each_packages_fatal_error_is_fatal_in_the_other(launch, bus):
    launch("sdk.fatal,ours.fatal", app=APP)
    for step, whose in (("sdk.fatal", "ours"), ("sdk.fatal", "theirs"), ("ours.fatal", None)):
        error = bus.result(bus.dispatch(step, whose))["error"]
        assert error == {"message": "no", "code": "refused", "retryable": False}


@on_one_store
def test_a_blocking_step_hears_of_its_cancellation(launch, bus, journal):
    launch("sdk.poll", app=APP)
    run = bus.dispatch("sdk.poll")
    until(lambda: journal.starts() and bus.listeners())
    bus.cancel(run)
    assert bus.result(run)["error"]["code"] == "cancelled"


def test_a_workflow_is_replayed_in_the_pools_partition(launch, bus, server):
    launch("sdk.double", workflows="pyflow", app=APP, partition="acme", instance_id="py-1")

    turn(bus, "pyflow", "pyflow@acme")

    (first,) = until(lambda: bus.messages("decisions"))
    assert first["status"] == "continue"
    call = {"kind": "call", "seq": 1, "name": "sdk.double", "group": "acme", "input": 2}
    assert first["commands"][-1] == call
    assert [event["phase"] for event in bus.messages("step-events")] == ["running", "completed"]

    history = [{"seq": 0, "kind": "step", "output": 2}, {"seq": 1, "kind": "call", "output": 4}]
    turn(bus, "pyflow", "pyflow@acme", history)

    (last,) = until(lambda: bus.messages("decisions")[1:])
    assert (last["taskId"], last["status"], last["output"]) == ("t2", "completed", {"doubled": 4})
    descriptor = until(lambda: bus.descriptor("pyflow@acme", "py-1"))
    registration = {"name": "pyflow", "version": "2", "group": "pyflow@acme"}
    assert descriptor["registrations"] == [registration]


def test_a_slow_turn_beats_without_a_step_id(launch, bus):
    beats = bus.beats()
    launch("sdk.double", workflows="slowflow", app=APP)
    turn(bus, "slowflow", "slowflow")
    beat = until(beats)[0]
    assert {**beat, "at": 0} == {"runId": "flow", "seq": 0, "group": "slowflow", "at": 0}


@on_one_store
def test_the_apps_own_partition_holds_where_none_is_set(launch, bus, server):
    launch("sdk.acme", app="tests.apps.sdk:partitioned", redis_url=server.url)
    assert bus.result(bus.dispatch("sdk.acme", 1, group="sdk.acme@acme"))["output"] == 1


@on_one_store
def test_workers_that_disagree_on_their_partition_are_refused(launch):
    worker = launch("sdk.second", app="tests.apps.sdk:mixed_partitions")
    assert worker.exit_code() == 2
    assert "differ in their partition (acme, default)" in worker.log


def test_a_turn_that_cannot_be_run_fails_its_run_with_the_cause(launch, bus):
    options = {"max_payload_bytes": 20_000, "max_payload_depth": 8, "max_stalls": 1}
    launch("sdk.double", workflows="crashflow,pyflow", app="tests.apps.sdk:worker", **options)
    turns = {
        "exited": ("crashflow", {"input": 1, "history": []}),
        "max-payload-bytes": ("pyflow", {"history": [{"seq": 0, "output": "x" * 30_000}]}),
        "max-payload-depth": ("pyflow", {"input": [[[[[[[[[[0]]]]]]]]]], "history": []}),
    }
    for cause, (name, rest) in turns.items():
        bus.push(name, json.dumps({"taskId": cause, "runId": "input", "workflow": name} | rest))

    until(lambda: len(bus.messages("decisions")) == len(turns))
    for decision in bus.messages("decisions"):
        assert decision.pop("taskId") in decision.pop("error")["message"]
        assert decision == {"runId": "input", "status": "failed", "commands": []}
