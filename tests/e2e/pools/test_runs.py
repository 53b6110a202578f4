"""The person on call follows a run, with rights only in the pool's namespace."""

import json

import pytest

from tests.cluster import stages
from tests.e2e.pools.test_send import as_a_member
from tests.support.waiting import until


@pytest.mark.timeout(300)
def test_a_run_is_found_while_it_hangs_and_a_failure_outlives_its_pod(team, tmp_path):
    team.add_pool(concurrency=2, scaling={"maxReplicas": 1})
    plugin = as_a_member(team, tmp_path)

    def ask(*arguments):
        done = plugin(*arguments, "--json")
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    engine = team.engine(2, badEvery=2, hold=True)  # the first run fails, and the second hangs
    until(lambda: len(team.starts()) == 2, 150)
    (failed, pod), (hanging, _) = ((x.removesuffix(":0"), pod) for x, pod in sorted(team.starts()))

    (step,) = ask("run", hanging)["steps"]
    assert (step["state"], step["pod"], step["image"]) == ("running", pod, stages.TESTS)
    assert "startedAt" in step
    until(lambda: "lastFailureHour" in team.status())

    team.release()
    assert [run["status"] for run in engine.runs()] == ["failed", "completed"]
    assert engine.runs()[0]["events"][-1]["message"].startswith(f"Failed in pod {pod}, release ")
    until(lambda: not team.pods(), 120)

    (failure,) = ask("run", failed)["failures"]
    assert (failure["errorType"], failure["pod"], failure["image"]) == (
        "ValueError",
        pod,
        stages.TESTS,
    )
    record = ask("failures", "pool", f"--run={failed}")
    assert record["task"]["input"] == {"n": 0, "badEvery": 2, "hold": True}
    assert record["traceback"].splitlines()[1].endswith(", in work")
    assert "this input fails" not in json.dumps([team.status(), team.events()])
