"""The first release's chart, operator and worker image, upgraded in place to this tree's chart."""

import pytest
import redis

from tests.cluster import stages
from tests.e2e.team import Team, start_witness
from tests.support import chart, release
from tests.support.kube import kubectl, run
from tests.support.operator import remove_crds
from tests.support.redis_server import answers
from tests.support.waiting import throughout, until


@pytest.fixture
def teams(kube):
    witness, tag = start_witness(kube), stages.FIRST_OPERATOR.partition(":")[2]
    folder = release.source() / "charts" / "durable-pools"
    run(*chart.install_command(f"--set-string=operator.image.tag={tag}", folder=folder))
    chart.expose_redis()
    until(lambda: answers(redis.Redis(port=chart.REDIS_PORT)), what="the node port to open")
    teams = [Team(kube, witness, name) for name in ("running", "queued")]
    for team in teams:
        team.defaults["worker"]["image"] = stages.FIRST_TESTS
    yield teams
    for team in teams:
        team.close()
    run("helm", "uninstall", "durable-pools", "--wait", f"--namespace={chart.NAMESPACE}")
    remove_crds()
    kubectl("delete", "namespace", chart.NAMESPACE)


def stored(team):
    """What an upgrade must leave exactly as it is."""

    def by_name(plural, value):
        return {
            each["metadata"]["name"]: value(each) for each in team.kube.items(plural, team.name)
        }

    return (
        by_name("deployments", lambda each: (each["metadata"]["generation"], each["spec"])),
        by_name("secrets", lambda each: (each["metadata"]["resourceVersion"], each["data"])),
        by_name("pods", lambda each: each["status"]["containerStatuses"][0]["containerID"]),
    )


@pytest.mark.timeout(500)
def test_an_upgrade_rolls_no_pod_changes_no_secret_and_the_old_image_goes_on_working(teams, kube):
    (team, paused), pinned = teams, {"minReplicas": 1, "maxReplicas": 1}
    team.add_pool("busy", workflows=["pyflow"], concurrency="adaptive", scaling=pinned)
    paused.add_pool("paused", steps=["other"], suspend=True, allowStartRuns=True)
    team.says("Serving", "busy")
    paused.says("Idle", "paused")
    running, queued = (
        team.engine(hold=True, options={"wait": 400}),
        paused.engine(3, "other", {"wait": 400}),
    )
    until(team.starts)
    # That step's pod is left draining, with a password that has since been rotated.
    old = team.secret("busy-redis")
    kubectl("annotate", "-n", team.name, "dwp/busy", "durablepools.dev/rotate=1")
    until(lambda: team.pods("busy", draining=True), 90, every=0.2)
    until(lambda: paused.status("paused").get("waiting") == 3)
    before = list(map(stored, teams))

    run(*chart.install_command())

    def is_new():
        pods = kube.items("pods", chart.NAMESPACE, "app.kubernetes.io/name=durable-operator")
        return {pod["spec"]["containers"][0]["image"] for pod in pods} == {stages.OPERATOR}

    until(is_new, 90, every=0.5)
    until(lambda: all(t.broker()["status"].get("grantedNamespaces") == [t.name] for t in teams), 60)
    team.edit_pool("busy", scaling={"targetWait": "3s"})
    team.says("Serving", "busy")
    throughout(3, lambda: list(map(stored, teams)) == before, every=0.3)
    assert redis.Redis.from_url(chart.outside_url(old)).ping()

    team.release()
    assert (len(running.outputs()), len(team.starts())) == (1, 1)
    paused.edit_pool("paused", suspend=False)
    assert sorted(output["n"] for output in queued.outputs()) == [0, 1, 2]
    until(lambda: not paused.pods("paused"), 90, every=0.5)
    assert len(paused.engine(2, "other").outputs()) == 2
