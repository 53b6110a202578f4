"""No run hangs or fails on the real engine because something was away for a while."""

from functools import partial

import pytest

from tests.support.node import Engine
from tests.support.redis_server import two_node_cluster
from tests.support.waiting import until

SDK_APP = "tests.apps.sdk:worker"


def test_results_and_decisions_outlast_an_outage_of_the_engines_store(launch, server, bus, journal):
    launch("hold")
    launch("sdk.double", workflows="slowflow", app=SDK_APP, namespace="flows")
    until(lambda: bus.under("durable-flows").heartbeats("slowflow"))
    with (
        Engine(server.url, "hold", wait=40) as steps,
        Engine(server.url, "-", namespace="flows", workflow="slowflow", wait=40) as turns,
    ):
        until(lambda: journal.starts() and bus.under("durable-flows").active("slowflow"))
        for engine in (steps, turns):
            engine.tell("outage", 9000)
        journal.open()
        assert (steps.outputs(), turns.outputs()) == ([{"draining": False}], [None])


@pytest.mark.parametrize(
    ("workflow", "cause"), [("crashflow", "its runner exited"), ("longflow", "max-payload-bytes")]
)
def test_a_turn_that_cannot_be_run_fails_its_run(launch, server, bus, workflow, cause):
    launch("sdk.double", workflows=workflow, app=SDK_APP, max_payload_bytes=12_000)
    until(lambda: bus.heartbeats(workflow))
    with Engine(server.url, "-", workflow=workflow, wait=30) as engine:
        (run,) = engine.runs()
    assert (run["status"], cause in run["error"]["message"]) == ("failed", True)


def test_a_step_whose_job_redis_loses_completes_its_run(launch, server, journal):
    worker = launch("hold")
    with Engine(server.url, "hold", wait=30) as engine:
        until(journal.starts)
        server.client.flushall()
        until(lambda: "has lost job" in worker.log)
        journal.open()
        assert engine.outputs() == [{"draining": False}]


def test_the_printed_transport_waits_out_a_full_redis_and_a_gap_in_its_login(
    each_bullmq, launch, server, engine_login, printed_transport, monkeypatch
):
    admin = server.client

    def rules(*given):
        admin.execute_command("ACL", "SETUSER", "engine", *given)

    def errors(code):
        return admin.info("errorstats").get(f"errorstat_{code}", {}).get("count", 0)

    def lose_the_login():
        rules("resetpass", ">other")
        admin.client_kill_filter(user="engine")

    faults = [
        # The first dispatch is the one that opens the queue's connection.
        ("WRONGPASS", lambda: rules("resetpass", ">other"), lambda: rules(">secret")),
        (
            "OOM",
            partial(admin.config_set, "maxmemory", 1),
            partial(admin.config_set, "maxmemory", 0),
        ),
        ("NOPERM", lambda: rules("-scan"), lambda: rules("+scan")),
        ("WRONGPASS", lose_the_login, lambda: rules(">secret")),
    ]
    launch("echo", namespace="staging").ready()
    for name, value in engine_login.items():
        monkeypatch.setenv(name, value)
    with Engine(server.url, "echo", 0, transport=printed_transport, commands=1, wait=60) as engine:
        engine.tell("start", 0)
        until(lambda: admin.pubsub_numsub("durable-staging-heartbeat")[0][1])
        for number, (code, begin, end) in enumerate(faults):
            begin()
            before = errors(code)
            engine.tell("start", 1)
            until(lambda code=code, before=before: errors(code) >= before + 3)
            end()
            engine.tell("await", number, "completed")
        engine.tell("end")
        assert len(engine.outputs()) == len(faults)
    admin.acl_log_reset()


def test_a_redis_cluster_works_at_the_node_that_has_the_prefixs_slot(launch, tmp_path):
    with two_node_cluster(tmp_path, "{durable}") as (owner, other):
        lost = launch("echo", redis_url=other.url, prefix="{durable}")
        launch("echo", redis_url=owner.url, prefix="{durable}", concurrency=4)
        with Engine(owner.url, "echo", 20, prefix="{durable}") as engine:
            assert engine.outputs() == [{"n": n} for n in range(20)]
        until(lambda: "answered MOVED" in lost.log)
        assert f"node 127.0.0.1:{owner.port}" in lost.log
