"""What `kubectl durable rollout status` prints and exits with, as a pool's status changes."""

import json

import pytest
from typer.testing import CliRunner

from durable_operator.plugin import cli, kubectl
from durable_operator.plugin.errors import Refusal

SERVED = {"servedReleases": [{"revision": "new"}]}
PULL_FAILED = {"status": "False", "reason": "ImagePullFailed", "message": "No such image."}


def pool(phase=None, reason=None, ready=None, suspend=False, steps=0, **status):
    condition = {"type": "Ready", "status": "True", "reason": "Idle", "message": "At rest."}
    status |= {
        "observedGeneration": 1,
        "revision": "new",
        "conditions": [condition | (ready or {})],
    }
    if phase:
        tally = {"steps": steps, "failures": 0}
        rollout = {"phase": phase, "reason": reason or phase, "revision": "new", "message": "So."}
        status["rollout"] = rollout | {
            "evidence": [{"step": "a", "candidate": tally, "stable": tally}]
        }
    spec = {"broker": "default", "suspend": suspend, "worker": {"startupTimeout": "5m"}}
    return {"metadata": {"name": "pool", "generation": 1}, "spec": spec, "status": status}


@pytest.fixture
def follow(monkeypatch):
    """Each poll gets the next of the pools. Returns the result, and the annotations that it set."""

    def run(*pools, may_patch=True):
        polls, annotations = iter(pools), []

        def answer(*words):
            if "annotate" in words and may_patch:
                return annotations.append(words[-1])
            if "get" in words and kubectl.POOLS in words:
                return json.dumps(next(polls))
            if "deployment/pool" in words:
                return ""
            raise Refusal("forbidden")

        monkeypatch.setattr(kubectl, "_run", answer)
        monkeypatch.setattr("time.sleep", lambda _: None)
        return CliRunner().invoke(cli.app, ["rollout", "status", "pool"]), annotations

    return run


def test_it_prints_one_line_for_each_change(follow):
    judging = (pool("Judging", steps=n) for n in range(5))
    done, annotations = follow(pool("Proving"), *judging, pool("Complete", "Passed", **SERVED))
    phases = [line.split()[0] for line in done.stdout.splitlines()]
    assert (done.exit_code, phases, annotations) == (0, ["Proving", "Judging", "Complete"], [])


@pytest.mark.parametrize("state", [(), ("Complete", "Stable"), ("Complete", "PromotedByHand")])
def test_it_succeeds_only_once_a_pod_of_the_release_has_worked(follow, state):
    asleep = pool(*state, servedReleases=[{"revision": "old"}])

    done, (asked, taken_back) = follow(asleep, asleep, pool(*state, **SERVED))
    assert (done.exit_code, "start-until=" in asked, taken_back[-6:]) == (0, True, "until-")

    failed, annotations = follow(asleep, pool(*state, ready=PULL_FAILED))
    assert ("No such image" in str(failed.exception), len(annotations)) == (True, 2)
    assert "could not be asked for" in str(follow(asleep, may_patch=False)[0].exception)
    assert "suspend" in str(follow(pool(*state, suspend=True))[0].exception)


def test_it_does_not_wait_for_a_promoted_release_that_cannot_start(follow):
    failed, _ = follow(pool("Promoting", "PromotedByHand", ready=PULL_FAILED))
    assert "No such image" in str(failed.exception)


@pytest.mark.parametrize("state", [(), ("Complete", "Stable"), ("Promoting", "Stable")])
def test_it_waits_for_a_node_for_as_long_as_the_operator_does(follow, state):
    no_node = {"status": "False", "reason": "Unschedulable", "message": "No GPU."}
    waiting, stuck = (
        pool(*state, ready=no_node, replicas=1, pods=[{"name": "p", "state": each}])
        for each in ("starting", "stuck")
    )
    served = pool(*(state and ("Complete", "Stable")), **SERVED)

    done, _ = follow(waiting, waiting, served)
    assert (done.exit_code, done.stdout.count("Waiting. Unschedulable")) == (0, 1)
    assert "No GPU" in str(follow(waiting, stuck)[0].exception)
