"""Our worker beside the real Knex adapter of @boringnode/queue 0.6, as engine and as rival."""

import subprocess

from durable_pools.queues.jobs import LeaseOutcome
from tests.integration.stores import claim, settle
from tests.interop import test_adonis_adapter
from tests.support import node
from tests.support.waiting import throughout, until
from tests.support.workers import LEASE

ECHO, RESULTS = "durable:tasks:echo", "durable:results"


adapter = test_adonis_adapter.adapter


def test_what_postgresql_refuses_as_json_goes_both_ways_under_a_namespace(launch, adapter):
    launch("demo:echo,code-points", namespace="a")
    for group in ("demo-echo@a", "demo-echo"):
        value = {"nul": "a\0b", "\0": ["é😀", "\\u0000"]}
        adapter.dispatch(f"durable-a:tasks:{group}", "demo:echo", value, group)
        assert adapter.take("durable-a:results")["output"] == value
        test_adonis_adapter.take_beat(adapter, f"{group}:0")
    adapter.dispatch("durable-a:tasks:code-points", "code-points", "\ud83d", "half")
    assert adapter.take("durable-a:results")["output"] == [0xD83D]


def test_a_node_workers_claim_is_left_until_its_own_threshold(launch, adapter, bus):
    adapter.dispatch(ECHO, "echo", 1, "run")
    adapter.popFrom(ECHO)
    bus.sql("UPDATE {jobs} SET acquired_at = acquired_at - 29 * 60000")
    launch("echo").ready()
    throughout(LEASE, lambda: not bus.results())
    bus.sql("UPDATE {jobs} SET acquired_at = acquired_at - 2 * 60000 WHERE queue = %s", ECHO)
    assert adapter.take(RESULTS)["output"] == 1


async def test_a_job_that_node_swept_is_still_ours_until_node_claims_it(store, adapter):
    queue = store.queue(max_stalls=3)
    for run, outcome in (("swept", LeaseOutcome.DONE), ("claimed", LeaseOutcome.TAKEN)):
        adapter.dispatch(store.a, "a", None, run, priority=2)
        (job,) = await claim(queue)
        store.bus.expire_lease("a", job.id)
        assert adapter.recoverStalledJobs(store.a, 60_000, 3) == 1
        if run == "claimed":
            adapter.popFrom(store.a)
        assert await settle(queue, store.result(job)) == [outcome]
    assert store.bus.results() == [{"runId": "swept"}]


def test_they_share_a_backlog_and_each_step_has_one_result(launch, bus, journal, database):
    launch("echo", concurrency=2, idle_backoff_max=1)
    command = node.command("adonis-worker.mjs", database.admin_url, "durable", 2, "echo")
    with subprocess.Popen(command) as rival:
        try:
            runs = []
            while not 0 < journal.starts() < bus.result_count() - 10:
                runs.extend(bus.dispatch("echo") for _ in range(200))
                until(lambda: bus.result_count() >= len(runs))
                assert len(runs) < 20_000
        finally:
            rival.kill()
    assert sorted(result["runId"] for result in bus.results()) == sorted(runs)
