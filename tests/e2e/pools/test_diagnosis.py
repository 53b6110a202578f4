"""Each fault is caused for real. The reasons that need no pod are in ../operator."""

import json

import pytest

from tests.support.kube import condition, kubectl, manifest, run
from tests.support.waiting import throughout, until


def variables(**values):
    return {"env": [{"name": name, "value": value} for name, value in values.items()]}


FAULTS = {
    "image": ({"worker": {"image": "localhost/none:1"}}, "ImagePullFailed", "localhost/none:1"),
    "step": ({"steps": ["wrok"]}, "HandlerMissing", "has no step wrok; it has allocate,"),
    "lifespan": (
        {"worker": variables(LIFESPAN="fails")},
        "RunnerCrashing",
        "code 2: the app's lifespan raised ConnectionError: the model store is down",
    ),
    "segfault": ({"worker": variables(LIFESPAN="segfaults")}, "RunnerCrashing", "SIGSEGV at File"),
    "memory": ({"worker": {"resources": {"limits": {"memory": "24Mi"}}}}, "RunnerCrashing", "OOM"),
    "silent": (
        {
            "worker": {"startupTimeout": "10s"},
            "podTemplate": {
                "spec": {"containers": [{"name": "worker", "command": ["sleep", "40"]}]}
            },
        },
        "NotConsuming",
        "has written no heartbeat",
    ),
}


@pytest.mark.parametrize(("spec", "reason", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_pod_that_cannot_work_is_explained_and_no_more_are_made(team, spec, reason, cause):
    team.add_pool(**spec)
    team.edit_pool(scaling={"minReplicas": 1})

    assert cause in team.says(reason)

    key = team.status()["queues"][0]["key"]
    team.redis.lpush(key, *range(50))
    until(lambda: team.status().get("waiting") == 50)
    throughout(1, lambda: team.replicas() == 1)
    ready = ("wait", "--for=condition=Ready", "--timeout=0", "-n", team.name, "dwp/pool")
    assert kubectl(*ready, check=False).returncode
    team.redis.delete(key)


def test_pods_with_no_node_are_explained_and_all_asked_for_at_once(team):
    team.add_pool(worker={"resources": {"requests": {"cpu": 900}}}, scaling={"minReplicas": 1})
    assert "Insufficient cpu" in team.says("Unschedulable")

    team.redis.lpush(key := team.status()["queues"][0]["key"], *range(50))

    until(lambda: len(team.pods()) == 3)
    assert condition(team.pool())["reason"] == "Unschedulable"
    team.redis.delete(key)


def test_a_pod_whose_heartbeat_has_stopped_gets_a_replacement(team):
    """As on a dead node, its process does nothing more, and nothing restarts it."""
    pod = {"shareProcessNamespace": True, "containers": [{"name": "worker", "livenessProbe": None}]}
    worker = {"drainTimeout": "0s", "leaseDuration": "5s"}
    pinned = {"minReplicas": 1, "maxReplicas": 1}
    team.add_pool(steps=["freeze-pod"], worker=worker, podTemplate={"spec": pod}, scaling=pinned)
    team.says("Serving")

    assert len(team.engine(step="freeze-pod").outputs()) == 1

    (_, frozen), (_, replacement) = team.starts()
    until(lambda: team.status()["ready"] == "1/1")
    states = {each["name"]: each["state"] for each in team.status()["pods"]}
    assert states == {frozen: "lost", replacement: "working"}
    assert frozen in until(lambda: team.events("PodLost"))[0]


def test_a_poison_job_is_an_event_with_its_step_and_run(team):
    team.add_pool(steps=["allocate"], worker={"resources": {"limits": {"memory": "150Mi"}}})
    team.edit_pool(scaling={"idleTimeout": "1m"})
    team.says("Idle")

    (outcome,) = team.engine(step="allocate", mib=300).runs()

    assert outcome["status"] == "failed"
    (event,) = until(lambda: team.events("PoisonJob"))
    assert f"Step allocate of run {outcome['runId']}" in event
    until(lambda: condition(team.pool())["status"] == "True")  # well within its idleTimeout


def test_a_slow_start_is_no_fault_but_is_named_as_the_cause_of_the_wait(team):
    team.add_pool(worker=variables(LOAD_SECONDS="12", BOOK=team.name))
    team.says("Idle")
    engine = team.engine()
    assert "minReplicas" in team.says("StartupExceedsTarget", kind="ScalingLimited")
    assert len(engine.outputs()) == 1
    assert team.events("NotConsuming") == []
    until(lambda: team.status().get("imageSteps"))  # without which doctor leaves a check undone
    findings = json.loads(team.plugin("doctor", "pool", "-o", "json").stdout)
    assert {each["verdict"] for each in findings} <= {"ok", "warning"}, findings


def test_helms_wait_follows_a_pools_readiness(team, tmp_path):
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: app, version: 1.0.0}")
    (tmp_path / "templates").mkdir()
    spec = team.defaults | {"broker": "{{ .Values.broker }}", "namespace": team.name}
    pool = manifest("DurableWorkerPool", "pool", spec=spec | {"scaling": {"minReplicas": 1}})
    (tmp_path / "templates" / "pool.yaml").write_text(json.dumps(pool))
    helm = ("helm", "upgrade", "--install", "app", tmp_path, "-n", team.name, "--wait")

    assert run(*helm, "--set=broker=nowhere", "--timeout=3s", check=False).returncode
    run(*helm, f"--set=broker={team.name}", "--timeout=90s")
    assert team.status()["readyReplicas"] == 1
