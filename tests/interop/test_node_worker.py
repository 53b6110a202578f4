"""Our worker and the engine's Node worker on one queue."""

import json

from tests.support.waiting import throughout, until
from tests.support.workers import LEASE


def test_they_share_a_backlog_and_each_step_has_one_result(launch, bus, server, journal, node_peer):
    launch("echo", concurrency=2)
    node_peer("worker.mjs", server.port, "durable", 2, "echo")
    until(lambda: len(bus.heartbeats()) == 2)

    runs = []
    while not 0 < journal.starts() < len(runs):  # until each has had a share
        assert len(runs) < 20_000
        runs.extend(bus.dispatch("echo", n) for n in range(len(runs), len(runs) + 1000))
        until(lambda: bus.result_count() >= len(runs))
    assert sorted((r["output"], r["runId"]) for r in bus.results()) == list(enumerate(runs))


def test_we_recover_a_dead_node_workers_job_but_leave_a_live_ones(launch, bus, server, node_peer):
    peer = node_peer("worker.mjs", server.port, "durable", 1, "echo", env={"HANG": "1"})
    run = bus.dispatch("echo", 1)
    assert peer.stdout.readline() == "echo\n"
    launch("echo").ready()
    throughout(2 * LEASE, lambda: not bus.results())

    peer.kill()
    peer.wait()
    bus.expire_lease("echo", b"1")  # Node's lasts 30 s, and cannot be set

    until(lambda: bus.allow_sweep("echo") or bus.results())
    assert bus.result(run)["output"] == 1


def test_a_node_worker_recovers_our_job(launch, bus, server, journal, node_peer):
    ours = launch("hold")
    run = bus.dispatch("hold", "its input")
    until(journal.starts)
    ours.kill()
    until(lambda: not server.client.exists(f"{bus.queue('hold')}1:lock"))

    # Node sweeps as it starts and then every 30 s. One sweep marks a job and the next requeues it.
    for _ in range(2):
        bus.allow_sweep("hold")
        node_peer("worker.mjs", server.port, "durable", 1, "hold")
        until(lambda: server.client.exists(f"{bus.queue('hold')}stalled-check"))

    assert bus.result(run)["output"] == "its input"


def test_our_results_ask_to_be_retried_and_kept(launch, bus, server):
    launch("echo")
    bus.result(bus.dispatch("echo"))
    options = json.loads(server.client.hget("bull:durable-results:1", "opts"))
    backoff = options.pop("backoff")
    assert backoff["type"] == "fixed"
    assert (options.pop("attempts") - 1) * backoff["delay"] >= 86_400_000
    assert options == {
        "removeOnComplete": True,
        "removeOnFail": {"age": 86400},
        "stackTraceLimit": 1,
    }
