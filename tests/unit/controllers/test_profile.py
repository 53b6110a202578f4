"""What `kubectl durable top` and the metrics say of a pool, and what the pool remembers."""

import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from durable_operator.cluster import client
from durable_operator.model.problems import timestamp
from durable_operator.plugin import cli, kubectl
from durable_operator.plugin.errors import Refusal
from durable_operator.pools.profile import profiler
from durable_pools.wire.status import BUCKETS, Counters, Peaks, StartTimes
from tests.unit.controllers.world import HOME, ROLLING, now, seconds_until, settle

pytestmark = pytest.mark.looptime


@pytest.fixture
def top(world, monkeypatch):
    """Runs the command as someone who may only get the pool. Each line's spaces become one."""

    def answer(*words):
        if kubectl.POOLS not in words:
            raise Refusal("forbidden")
        return json.dumps(world.pool() | {"spec": world.pool()["spec"] | {"broker": "default"}})

    def run(*flags):
        result = CliRunner().invoke(cli.app, ["top", "pool", *flags], catch_exceptions=False)
        return "\n".join(" ".join(line.split()) for line in result.stdout.splitlines())

    monkeypatch.setattr(kubectl, "_run", answer)
    return run


def profile(world):
    return world.pool()["status"]["profile"]


def metric(world, name, **labels):
    labels |= {"pool_namespace": HOME, "pool": "pool"}
    return world.metrics.registry.get_sample_value(f"durable_pool_{name}", labels)


def put(world, image="good", resources=None, **spec):
    worker = {"image": image, "resources": resources or {}}
    spec = {"scaling": {"idleTimeout": "5s"}, "rollout": ROLLING} | spec
    world.put_pool(worker=worker, concurrency=4, **spec)


async def work_then_rest(workers, seconds):
    workers.rates["pool"] = 20
    await settle(seconds)
    workers.rates.clear()
    await seconds_until(lambda: not workers.all)
    await settle()


async def test_a_pool_at_zero_has_its_figures_even_if_its_pod_lived_only_seconds(
    world, workers, top
):
    await workers.begin()
    put(world)
    await settle()
    assert "Nothing has been measured yet" in top()
    assert json.loads(top("--json"))["profile"] is None

    await work_then_rest(workers, 10)

    (step,) = profile(world)["steps"]
    assert (step["finished"], step["failed"]) == (workers.steps_by_image["good"], 0)
    assert 10 < profile(world)["workingSeconds"] < 30
    assert (step["waitP95Seconds"], step["durationP95Seconds"]) == (0.005, 0.098)
    shown = top()
    assert f"pool {step['perSecond']:.3g} {step['finished']} 0 5ms 98ms" in shown
    assert "- - 300ms 5s 1.2s -" in shown  # these pods do not say when they got a node
    assert "memory 200Mi - 128Mi - 240Mi\ncpu 950m 400m 100m - 500m\nSuggested: " in shown
    assert top("--json") == top("-o", "json")
    assert json.loads(top("--json"))["profile"] | {"record": ""} == profile(world) | {"record": ""}
    assert metric(world, "steps_per_second", step="pool") == step["perSecond"]
    assert metric(world, "step_failure_ratio", step="pool") == 0
    assert metric(world, "step_wait_p95_seconds", step="pool") == 0.005
    assert metric(world, "step_duration_p95_seconds", step="pool") == 0.098
    assert metric(world, "start_seconds", part="import") == 5
    assert metric(world, "pod_memory_bytes", kind="suggested") == 240 * 2**20
    assert metric(world, "pod_cpu_cores", kind="request") == 0.1


async def test_a_pod_that_comes_and_goes_between_two_renewals_is_counted(world, workers):
    await workers.begin()
    put(world, scaling={"minReplicas": 1, "maxReplicas": 1})
    await settle(35)
    renewed = profile(world)["asOf"]

    put(world, scaling={"minReplicas": 2, "maxReplicas": 2})
    await seconds_until(lambda: len(workers.all) == 2)
    workers.all[1].peaks = Peaks(700 * 2**20, 1, 1)
    await settle(4)
    put(world, scaling={"minReplicas": 1, "maxReplicas": 1})
    await seconds_until(lambda: len(workers.all) == 1)
    assert profile(world)["asOf"] == renewed
    await settle(30)

    assert (profile(world)["memory"]["peakMib"], profile(world)["start"]["pods"]) == (700, 2)


async def test_a_new_leader_writes_nothing_at_zero_and_then_adds_to_the_record(world, workers):
    await workers.begin()
    put(world, scaling={"idleTimeout": "5s", "maxReplicas": 1})
    await work_then_rest(workers, 40)
    before = profile(world)
    await settle(120)
    world.api.writes.clear()

    await settle(600)
    assert world.api.writes == []
    await world.change_leader()
    await settle(600)
    assert profile(world) == before
    assert ("status", client.POOLS.plural, "pool") not in world.api.writes
    assert metric(world, "pod_memory_bytes", kind="peak") == 200 * 2**20

    await work_then_rest(workers, 40)
    assert profile(world)["steps"][0]["finished"] == workers.steps_by_image["good"]
    assert profile(world)["start"]["pods"] == len(workers.started) == 2
    assert profile(world)["since"] == before["since"]
    assert profile(world)["workingSeconds"] < 150


async def test_a_new_leader_counts_no_step_or_start_twice(world, workers):
    await workers.begin()
    put(world, scaling={"maxReplicas": 1})
    workers.rates["pool"] = 20
    await settle(100)
    await world.change_leader()
    await settle(100)

    assert profile(world)["steps"][0]["perSecond"] == pytest.approx(20, rel=0.05)
    assert profile(world)["start"]["pods"] == 1


async def test_the_record_is_renewed_only_with_the_autoscalers_report(world, workers, monkeypatch):
    times = []
    figures = profiler.figures
    monkeypatch.setattr(profiler, "figures", lambda *given: times.append(1) or figures(*given))
    await workers.begin()
    put(world)
    workers.rates["pool"] = 20
    await settle(125)

    assert 4 <= len(times) <= 5
    assert profile(world)["asOf"] == world.pool()["status"]["autoscaler"]["asOf"]


async def test_old_steps_leave_the_period_and_the_peaks_stay(world, workers, top, monkeypatch):
    monkeypatch.setattr("durable_operator.pools.profile.record.WINDOW_SECONDS", 60)
    await workers.begin()
    put(world, scaling={"maxReplicas": 1})
    workers.rates["pool"] = 20
    workers.is_provider_down = True
    await settle(40)
    assert "(100%)" in top()
    workers.is_provider_down = False
    workers.all[0].peaks = Peaks(2**20, 1, 1)
    await settle(200)

    assert profile(world)["steps"][0]["failed"] == 0
    assert profile(world)["stepsSince"] > profile(world)["since"]
    assert profile(world)["memory"]["peakMib"] == 200


@pytest.mark.parametrize("strategy", ["Rolling", "Guarded"])
async def test_a_new_release_has_its_own_peaks(world, workers, strategy):
    await workers.begin()
    put(world, "large", rollout={"strategy": strategy})
    workers.rates["pool"] = 20
    await settle(40)
    assert profile(world)["memory"]["peakMib"] == 900

    put(world, "good", {"requests": {"memory": "1Gi"}}, rollout={"strategy": strategy})
    await settle()
    await seconds_until(lambda: profile(world)["revision"] == world.pool()["status"]["revision"])

    assert (profile(world)["memory"]["peakMib"], profile(world)["memory"]["requestMib"]) == (
        200,
        1024,
    )
    assert profile(world)["steps"][0]["finished"] <= workers.steps_by_image["good"]


async def test_a_release_with_no_working_pod_leaves_the_figures_of_the_last(world, workers, top):
    await workers.begin()
    put(world)
    await work_then_rest(workers, 10)
    before = profile(world)

    put(world, "missing")
    world.send()
    await settle(70)

    assert profile(world) == before
    assert f"The spec is now release {world.pool()['status']['revision']}" in top()


async def test_an_older_worker_gives_no_false_zero(world, workers, top):
    await workers.begin()
    put(world, "old")
    await work_then_rest(workers, 10)

    shown = top()
    assert "The image has an older worker" in shown
    assert " 0 5ms -\n" in shown
    assert "memory - - 128Mi - -\ncpu - - 100m - -\nNo requests are suggested" in shown
    assert metric(world, "pod_memory_bytes", kind="peak") is None
    assert metric(world, "start_seconds", part="import") is None
    assert metric(world, "step_duration_p95_seconds", step="pool") is None


async def test_scheduling_and_the_image_come_from_the_pods_own_times(world, workers, top):
    await workers.begin()
    workers.nodes = 0
    put(world, scaling={"minReplicas": 1})
    await seconds_until(lambda: workers.all)
    (worker,) = workers.all
    await settle(7)
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": timestamp(now())}
    await settle(4)
    put_pod = world.put_pod
    world.put_pod = lambda *given, **status: put_pod(*given, **status | {"conditions": [scheduled]})
    worker.start(0, can_pull=True)
    await settle(40)

    assert "7s 4s 300ms 5s 1.2s 18s" in top()
    assert "No requests are suggested until a step has finished." in top()


async def test_it_says_when_a_limit_is_in_the_way(world, workers, top):
    await workers.begin()
    put(world, resources={"limits": {"memory": "210Mi"}}, scaling={"maxReplicas": 1})
    workers.rates["pool"] = 20
    await settle(40)
    assert "Raise the memory limit too" in top()

    (worker,) = workers.all
    killed = {"containerID": "c", "exitCode": 137, "reason": "OOMKilled"}
    worker.container |= {"lastState": {"terminated": killed | {"finishedAt": timestamp(now())}}}
    worker.work()
    await settle(40)

    assert "a pod ran out of memory" in top()
    assert "suggestedMib" not in profile(world)["memory"]


async def test_absurd_heartbeats_neither_break_a_plan_nor_grow_the_record(world, workers, top):
    most = 2**53
    await workers.begin()
    put(world, steps=[f"step-{n}" for n in range(60)], scaling={"minReplicas": 1, "maxReplicas": 1})
    await seconds_until(lambda: workers.all)
    full = (most,) * len(BUCKETS)
    workers.all[0].rewrite = lambda heartbeat: replace(
        heartbeat,
        started_ms=heartbeat.at_ms,  # so that each looks like a new worker's
        counters=Counters(finished=most, failed=most, waits=full, durations=full),
        start=StartTimes(most, most, most),
        peaks=Peaks(most, most, most),
    )
    await settle(35)
    size = len(json.dumps(profile(world)))
    await world.change_leader()
    await settle(35)

    assert world.reason() == "Serving"
    assert len(json.dumps(profile(world))) < min(size + 100, 50_000)
    assert profile(world)["workingSeconds"] > 45  # the new leader could read the record
    assert "Only the 50 busiest are kept." in top()


@pytest.mark.parametrize("record", ["", "{", '["a",0,[]]', '["a",1e99,[[0]]]'])
async def test_a_damaged_record_is_begun_again(world, workers, record):
    await workers.begin()
    put(world)
    await work_then_rest(workers, 10)
    await world.stop_leader()
    profile(world)["record"] = record
    world.api.store(client.POOLS, world.pool())
    earlier = workers.steps_by_image["good"]
    world.start_leader()

    await work_then_rest(workers, 10)

    assert profile(world)["steps"][0]["finished"] == workers.steps_by_image["good"] - earlier
