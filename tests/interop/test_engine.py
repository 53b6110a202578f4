"""Our worker under the real nestjs-durable engine."""

from tests.support.node import Engine
from tests.support.waiting import throughout, until


def test_runs_complete_in_a_namespace_and_partition(launch, server):
    launch("demo:echo", namespace="staging", partition="acme", concurrency=8)
    with Engine(server.url, "demo:echo", 200, namespace="staging", partition="acme") as engine:
        assert engine.outputs() == [{"n": n} for n in range(200)]


def test_the_engine_retries_a_failure_but_not_a_fatal_one(launch, server):
    launch("fatal,raise")
    options = {"retries": 3, "backoffMs": 1}
    with Engine(server.url, "fatal", step_opts=options) as engine:
        (run,) = engine.runs()
    assert (run["status"], run["attempts"], run["error"]["message"]) == ("failed", 1, "bad input")
    with Engine(server.url, "raise", step_opts=options) as engine:
        assert engine.runs()[0]["attempts"] == 3


def test_the_engine_keeps_a_steps_events(launch, server, journal):
    journal.open()
    launch("report")
    with Engine(server.url, "report") as engine:
        assert [event["message"] for event in engine.runs()[0]["events"]] == ["echoing", "part-1"]


def test_beats_keep_the_engines_timeout_from_a_healthy_long_step(launch, server, journal):
    launch("hold").ready()
    with Engine(server.url, "hold", step_opts={"timeoutMs": 2500}) as engine:
        until(journal.starts)
        throughout(6, lambda: engine.is_running)
        journal.open()
        assert engine.outputs() == [{"draining": False}]


def test_a_step_that_requires_a_capability_is_routed_to_us(launch, server, bus):
    launch("echo")
    until(bus.heartbeats)
    options = {"requires": ["cancellation"], "priority": 5}
    with Engine(server.url, "echo", step_opts=options, wait=20) as engine:
        assert engine.outputs() == [{"n": 0}]


def test_a_poison_job_ends_its_run_and_does_not_hang_it(launch, server):
    launch("die")
    with Engine(server.url, "die") as engine:
        assert engine.runs()[0]["error"]["message"].startswith("remote step worker failed")


def test_a_python_workflow_runs_on_the_real_engine(launch, server, bus):
    launch("sdk.double", workflows="pyflow", app="tests.apps.sdk:worker")
    until(lambda: bus.heartbeats("pyflow"))
    with Engine(server.url, "-", 3, workflow="pyflow") as engine:
        assert engine.outputs() == [{"doubled": 2}, {"doubled": 4}, {"doubled": 6}]
