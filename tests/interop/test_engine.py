"""Our worker under the real nestjs-durable engine."""

from tests.support.node import Engine
from tests.support.waiting import free_port, throughout, until


def test_runs_complete_in_a_namespace_and_partition(launch, server, each_bullmq):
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
    launch("echo", capabilities="region=eu", env={"CAPABLE_OF": "gpu"})
    until(bus.heartbeats)
    options = {"requires": ["cancellation", "gpu", "region=eu"], "priority": 5}
    with Engine(server.url, "echo", step_opts=options, wait=20) as engine:
        assert engine.outputs() == [{"n": 0}]


def test_a_poison_job_ends_its_run_and_does_not_hang_it(launch, server):
    launch("die")
    with Engine(server.url, "die") as engine:
        assert engine.runs()[0]["error"]["message"].startswith("remote step worker failed")


def test_a_python_workflow_runs_on_the_real_engine(launch, server, bus, each_bullmq):
    launch("sdk.double", workflows="pyflow", app="tests.apps.sdk:worker")
    until(lambda: bus.heartbeats("pyflow"))
    with Engine(server.url, "-", 3, workflow="pyflow") as engine:
        assert engine.outputs() == [{"doubled": 2}, {"doubled": 4}, {"doubled": 6}]


def test_a_step_with_a_timeout_is_not_retried_when_it_fails(launch, server, bus):
    launch("raise").ready()
    options = {"retries": 3, "backoffMs": 1, "timeoutMs": 60_000}
    with Engine(server.url, "raise", step_opts=options) as engine:
        assert engine.runs()[0]["status"] == "failed"
    assert server.client.get(f"{bus.queue('raise')}id") == "1"


def test_an_engine_that_writes_its_namespace_as_the_partition_is_served(launch, server):
    """AdonisJS does so on BullMQ. NestJS is given the same names here."""
    launch("demo:echo", namespace="staging")
    for partition in ("staging", "-"):
        with Engine(server.url, "demo:echo", 2, namespace="staging", partition=partition) as engine:
            assert engine.outputs() == [{"n": 0}, {"n": 1}]


def test_a_namespaced_worker_waits_for_redis_and_can_be_stopped_meanwhile(launch, server):
    absent = launch("echo", namespace="staging", port=free_port())
    until(lambda: "trying again" in absent.log)
    assert absent.get("/readyz") == (503, "not connected to Redis\n")
    absent.signal()
    assert absent.exit_code() == 0


def test_a_step_with_a_timeout_survives_a_longer_retry_after(launch, server, journal):
    launch("refused", app="tests.apps.flow:worker").ready()
    options = {"input": {"seconds": 7}, "step_opts": {"timeoutMs": 2500}}
    with Engine(server.url, "refused", **options) as engine:
        until(journal.starts)
        throughout(5, lambda: engine.is_running)
        journal.open()
        assert (engine.outputs(), journal.starts()) == ([1], 2)
