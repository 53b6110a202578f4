"""Limits on real pods."""

import pytest

from tests.cluster import stages
from tests.cluster.tools import ROOT
from tests.support.kube import kubectl
from tests.support.waiting import throughout, until

EXAMPLE = ROOT / "examples" / "model-provider"


@pytest.mark.timeout(300)
def test_the_provider_refuses_none_of_200_runs_on_a_pool_that_starts_from_zero(team):
    kubectl("apply", "-n", team.name, "-f", EXAMPLE / "provider.yaml", "-f", EXAMPLE / "pool.yaml")
    team.edit_pool("summaries", broker=team.name, namespace=team.name)
    kubectl("rollout", "status", "-n", team.name, "deployment/provider", "--timeout=90s")
    team.says("Idle", "summaries")

    engine = team.engine(200, "docs.summarise", options={"wait": 240}, text="to be " * 40)

    assert "provider-" in team.says("LimitReached", "summaries", "ScalingLimited")
    until(lambda: "provider-tokens" in team.plugin("status", "summaries").stdout)
    assert {(run["status"], run["attempts"]) for run in engine.runs()} == {("completed", 1)}
    log = kubectl("logs", "-n", team.name, "deployment/provider").stdout
    assert (log.count('" 200'), log.count('" 429')) == (200, 0)
    assert not any(f"to {n} pods" in each for each in team.events("ScaledUp") for n in range(3, 11))


def test_a_changed_limit_takes_effect_in_the_same_pod(team):
    limit = {"name": "api", "steps": ["work"], "rate": "2/h"}
    team.add_pool(limits=[limit], scaling={"maxReplicas": 1})
    team.says("Idle")
    engine = team.engine(5)
    until(lambda: len(team.starts()) == 2, 60)
    throughout(2, lambda: len(team.starts()) == 2)

    team.edit_pool(limits=[limit | {"rate": "5/h"}])

    assert len({output["pod"] for output in engine.outputs()}) == 1


def test_an_image_that_is_too_old_to_obey_is_reported(team):
    limits = [{"name": "api", "steps": ["work"], "concurrency": 1}]
    team.add_pool(limits=limits, worker={"image": stages.FIRST_TESTS}, scaling={"minReplicas": 1})
    team.says("ImageTooOld", kind="LimitsIgnored")
