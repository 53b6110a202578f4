"""A start from zero on real pods: of one pool, and of a pipeline of three.

The benchmark plays the engine, which sends each step once it has the result of the one before.
"""

import time
from statistics import median

from tests.benchmarks.report import Report
from tests.cluster import stages
from tests.e2e.team import Team, install
from tests.support.kube import connected, manifest
from tests.support.waiting import until

CLUSTER = "with"
ROUNDS, PIPELINE_ROUNDS = 11, 5
PIPELINE = ["extract", "embed", "summarise"]
IMPORT_SECONDS = 5
_SETTLE_SECONDS = 2  # for the kubelet to clear the last pod away


def add_pool(team, step, import_seconds=0, wake_with=()):
    env = {"DURABLE_APP": "start_steps:worker", "IMPORT_SECONDS": str(import_seconds)}
    team.add_pool(
        step,
        steps=[step],
        worker={"env": [{"name": name, "value": value} for name, value in env.items()]},
        scaling={"targetWait": "30s", "idleTimeout": "1s", "wakeWith": list(wake_with)},
    )


def wait_for_zero(team):
    until(lambda: not team.kube.items("pods", team.name), 120, every=0.5)
    time.sleep(_SETTLE_SECONDS)


def seconds_from_zero(team, steps):
    wait_for_zero(team)
    bus, began = team.bus(), time.perf_counter()
    for step in steps:
        results = bus.result_count()
        run = bus.dispatch(step, step, runId=f"run-{results}")
        until(lambda: bus.result_count() > results, 120, every=0.01)  # noqa: B023
    seconds = time.perf_counter() - began
    assert bus.result(run)["output"] == steps[-1]
    return seconds


def bare_pod_seconds(team):
    """From scaling a Deployment to the first command of its pod: what Kubernetes alone takes."""
    wait_for_zero(team)
    began = time.perf_counter()
    team.kube.patch("deployments", team.name, "bare", {"spec": {"replicas": 1}})
    until(lambda: team.witness.delete(team.name), 120, every=0.01)
    seconds = time.perf_counter() - began
    team.kube.patch("deployments", team.name, "bare", {"spec": {"replicas": 0}})
    return seconds


def add_bare_deployment(team):
    """It has a pool's pod, with a shell in the place of the worker."""
    template = until(lambda: team.deployment(PIPELINE[0]))["spec"]["template"]
    witness = team.kube.get("services", "witness", "witness")["spec"]["clusterIP"]
    (container,) = template["spec"]["containers"]
    script = f"redis-cli -h {witness} set {team.name} started && exec sleep 600"
    container |= {"image": stages.REDIS, "command": ["sh", "-c", script]}
    template["spec"]["securityContext"]["runAsUser"] = 65532
    template["spec"]["terminationGracePeriodSeconds"] = 0
    template["metadata"] = {"labels": {"app": "bare"}}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": "bare"}}, "template": template}
    deployment = manifest("Deployment", "bare", team.name, spec=spec, apiVersion="apps/v1")
    team.kube.create("deployments", deployment)


def spread(seconds):
    return f"{min(seconds):.2f} to {max(seconds):.2f}"


def one_pool(team, report):
    add_pool(team, PIPELINE[0])
    add_bare_deployment(team)
    team.says("Idle", PIPELINE[0])
    pairs = [(seconds_from_zero(team, PIPELINE[:1]), bare_pod_seconds(team)) for _ in range(ROUNDS)]
    ours, bare = zip(*pairs, strict=True)
    figures = f"{spread(ours)}; a bare pod takes {median(bare):.2f}"
    report.add("Seconds from a job at zero to its result", figures, median(ours), at_most=1.5)


def pipeline(team, report):
    for at, step in enumerate(PIPELINE):
        add_pool(team, step, IMPORT_SECONDS, wake_with=PIPELINE[:at])
    for step in PIPELINE:
        team.says("Idle", step)
    together = [seconds_from_zero(team, PIPELINE) for _ in range(PIPELINE_ROUNDS)]
    for step in PIPELINE:
        team.edit_pool(step, scaling={"wakeWith": []})
    one = median(seconds_from_zero(team, PIPELINE[:1]) for _ in range(PIPELINE_ROUNDS))
    in_turn = seconds_from_zero(team, PIPELINE)
    figures = f"{median(together):.1f} s against {one:.1f}; {in_turn:.1f} with no wakeWith"
    report.add("A pipeline of three, to one start", figures, median(together) / one, at_most=1.3)


def run(_server):
    report = Report("A start from zero, on real pods")
    with connected() as kube:
        witness = install(kube)
        for name, part in (("one-start", one_pool), ("pipeline", pipeline)):
            team = Team(kube, witness, name)
            try:
                part(team, report)
            finally:
                team.close()
    report.show()
