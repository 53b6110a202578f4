"""Releases on real pods, of pools that have no `rollout` in their spec."""

import json
import time
from itertools import count

import pytest

from tests import rollouts
from tests.support.kube import apply, condition, kubectl, manifest
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(400)

ONE_POD = {"minReplicas": 1, "maxReplicas": 1}
ABSENT = {"image": "localhost/absent:1"}


def followed(team, timeout="2m"):
    return team.plugin("rollout", "status", "pool", f"--timeout={timeout}")


def rollout_of(team):
    return team.status()["rollout"]


def asleep(team):
    until(lambda: not team.pods() and team.replicas() == 0, 90, every=0.25)


def send_until_the_end(team, bus, step, task, every):
    """Returns how many steps were sent before the rollout ended."""
    numbers = count()

    def has_ended():
        for _ in range(4):
            bus.dispatch(step, task | {"n": next(numbers)})
        pool = team.pool()
        is_current = pool["status"]["observedGeneration"] == pool["metadata"]["generation"]
        return is_current and pool["status"]["rollout"]["phase"] in ("Complete", "RolledBack")

    until(has_ended, 300, "the rollout to end", every=4 * every)
    sent = next(numbers)
    until(lambda: bus.result_count() >= sent, 60)
    return sent


def test_a_sleeping_pools_release_is_complete_at_once_and_goes_back_if_its_steps_throw(team):
    team.add_pool()
    team.says("Idle")
    bus = team.bus()

    rollouts.release(team, "throws")

    done = followed(team, "50s")  # less than minJudgingTime
    assert (done.returncode, "on probation" in done.stdout) == (0, True), done.stderr
    assert (condition(team.pool())["status"], team.events("Judging")) == ("True", [])

    for n in range(5):
        bus.dispatch("work", {"n": n})
    said = team.says("RolledBack")
    assert "step work failed 5 of its first 5 calls" in said
    until(lambda: "FAULT" not in json.dumps(team.deployment()["spec"]))
    asleep(team)
    assert bus.result(bus.dispatch("work", {"n": 5}), 60)["status"] == "completed"
    assert {"name": "FAULT", "value": "throws"} in team.pool()["spec"]["worker"]["env"]

    assert "kubectl durable rollout logs pool" in said
    assert "KeyError: 'title'" in team.plugin("rollout", "logs", "pool").stdout
    assert "title" not in json.dumps([team.pool()["status"], team.events()])


@pytest.mark.long
def test_a_quiet_pools_release_is_complete_within_two_minutes_and_can_be_undone(team):
    team.add_pool(scaling=ONE_POD)
    team.says("Serving")
    assert "no release before" in team.plugin("rollout", "undo", "pool").stderr
    before = team.deployment()["spec"]["template"]
    bus, began = team.bus(), time.monotonic()

    rollouts.release(team, "none")
    send_until_the_end(team, bus, "work", {}, every=2)

    print(f"A quiet pool's rollout took {time.monotonic() - began:.0f} s")
    assert time.monotonic() - began < 120
    assert (rollout_of(team)["phase"], "probation" in rollout_of(team)) == ("Complete", True)
    promoted = team.pods(draining=False).keys()

    assert "RolledBack" in team.plugin("rollout", "undo", "pool").stdout

    until(lambda: team.deployment()["spec"]["template"] == before, 10)
    until(lambda: not team.pods().keys() & promoted, 60, every=0.25)
    assert (rollout_of(team)["reason"], followed(team).returncode) == ("Undone", 1)


@pytest.mark.long
@pytest.mark.parametrize("strategy", ["Guarded", "Rolling"])
def test_rollout_status_never_succeeds_for_an_image_that_does_not_exist(team, strategy):
    team.add_pool(worker=ABSENT, rollout={"strategy": strategy})
    team.says("Idle")
    failed = followed(team)
    assert (failed.returncode, "ImagePullFailed" in failed.stderr) == (1, True)

    team.edit_pool(worker={"image": team.defaults["worker"]["image"]})
    assert followed(team).returncode == 0
    asleep(team)

    team.edit_pool(worker=ABSENT)
    failed = followed(team)
    assert (failed.returncode, "cannot be pulled" in failed.stderr) == (1, True)


def reading(team, fields):
    """The pool's variables, for a step whose input has a required field and an optional one."""
    return {"env": [{"name": "BOOK", "value": team.name}, {"name": "FIELDS", "value": fields}]}


@pytest.mark.long
@pytest.mark.parametrize(
    ("fields", "named", "is_asleep"),
    [
        ("text,lang", "language", False),
        ("body,language", "text", False),
        ("text,lang", "language", True),
    ],
)
def test_a_release_that_renames_a_field_is_rolled_back_and_no_step_gets_a_wrong_value(
    team, fields, named, is_asleep
):
    team.add_pool(steps=["translate"], worker=reading(team, "text,language"), concurrency=4)
    bus, task = team.bus(), {"text": "hallo", "language": "de"}
    assert followed(team).returncode == 0
    if is_asleep:
        asleep(team)
    else:
        team.edit_pool(scaling=ONE_POD)

    team.edit_pool(worker=reading(team, fields))
    if is_asleep:
        assert followed(team).returncode == 0
        bus.result(bus.dispatch("translate", task), 90)
    else:
        send_until_the_end(team, bus, "translate", task, every=0.1)

    assert f"step translate have input.{named}," in team.says("RolledBack")
    assert rollout_of(team)["reason"] == "FieldDropped"
    assert {tuple(each.get("output", ())) for each in bus.results()} == {("hallo", "de")}


@pytest.mark.long
def test_a_release_that_needs_a_field_which_nobody_sends_is_rolled_back_with_its_name(team):
    team.add_pool(steps=["translate"], worker=reading(team, "text,language"), scaling=ONE_POD)
    team.says("Serving")
    team.edit_pool(worker=reading(team, "body,text"))
    send_until_the_end(team, team.bus(), "translate", {"text": "hallo"}, every=0.05)
    assert "InvalidInput at input.body" in team.says("RolledBack")
    assert "input.body" in until(lambda: team.plugin("rollout", "logs", "pool").stdout)


@pytest.mark.long
def test_a_release_that_fails_one_input_in_sixty_is_judged_until_it_is_rolled_back(team):
    team.add_pool(concurrency=8, scaling=ONE_POD, rollout={"retryOnStable": True})
    team.says("Serving")
    bus = team.bus()

    rollouts.release(team, "one-in-sixty")
    sent = send_until_the_end(team, bus, "work", {}, every=0.03)

    print(rollout_of(team)["message"])
    assert (rollout_of(team)["phase"], rollout_of(team)["reason"]) == ("RolledBack", "StepsFailing")
    assert sorted(each["output"]["n"] for each in bus.results()) == [*range(sent)]


@pytest.mark.long
def test_a_restart_is_a_guarded_release_that_reads_a_changed_secret(team):
    def put_secret(**values):
        apply(manifest("Secret", "settings", team.name, stringData=values))

    put_secret(BOOK="first")
    worker = {"env": [], "envFrom": [{"secretRef": {"name": "settings"}}]}
    team.add_pool(worker=worker, scaling=ONE_POD, rollout={"maxJudgingTime": "2s"})
    team.says("Serving")
    bus = team.bus()

    def book():
        return bus.result(bus.dispatch("work", {"n": 0}))["output"]["book"]

    put_secret(BOOK="second")
    assert book() == "first"
    assert team.plugin("restart", "pool").returncode == 0
    assert followed(team).returncode == 0
    assert book() == "second"

    put_secret(BOOK="third", LIFESPAN="fails")
    assert team.plugin("restart", "pool").returncode == 0
    assert "RolledBack" in followed(team).stderr
    assert book() == "second"
    assert "the model store is down" in until(lambda: team.plugin("rollout", "logs", "pool").stdout)
    assert "has been rolled back" in team.plugin("restart", "pool").stderr

    viewer = "--clusterrole=view", f"--serviceaccount={team.name}:default"
    kubectl("create", "rolebinding", "viewer", *viewer, "-n", team.name)
    as_viewer = "-n", team.name, f"--as=system:serviceaccount:{team.name}:default"
    seen = kubectl("get", "dwp,configmaps,events,deployments", "-o", "json", *as_viewer).stdout
    assert "Traceback" not in seen
    assert kubectl("get", "secret/pool-rollback-logs", *as_viewer, check=False).returncode
