"""A step that saves checkpoints outlives three pods."""

import pytest

from tests.e2e.nodes import faults
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(500)


def test_a_step_of_60_units_lives_through_a_deploy_an_eviction_and_a_lost_node(team, kube):
    team.add_pool(steps=["long"], rollout={"strategy": "Rolling"})

    def pod_at_unit(number, may_reach):
        """The step is let go on, so that what follows meets it at work."""
        team.witness.set(f"{team.name}:may-reach", may_reach)
        until(lambda: len(team.units()) >= number, 200)
        return team.units()[-1][2]

    def moves_from(pod):
        until(lambda: team.starts()[-1][1] != pod, 200)

    engine = team.engine(1, "long", {"wait": 450}, units=60, seconds=0.5)
    first = pod_at_unit(2, may_reach=25)
    env = [*team.defaults["worker"]["env"], {"name": "RELEASE", "value": "2"}]
    team.edit_pool(worker={"env": env})
    moves_from(first)

    second = pod_at_unit(27, may_reach=40)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": second}}
    kube.request("POST", "pods", team.name, f"{second}/eviction", json=eviction)
    moves_from(second)

    third = pod_at_unit(42, may_reach=60)
    with faults.killed(team.pods()[third]["spec"]["nodeName"]):
        assert engine.outputs() == [60]

    done = [int(unit) for _, unit, _ in team.units()]
    print(f"It did {len(done)} units, in {len(team.starts())} starts")
    assert done[:42] == list(range(42))
    assert (sorted(set(done)), len({pod for *_, pod in team.units()})) == (list(range(60)), 4)
    assert len(done) <= 66
