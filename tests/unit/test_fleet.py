"""A fixed set of the simulator's seeds. `make simulate` draws new ones."""

import pytest

from durable_pools.supervisor.checkpoints import HeldCheckpoints
from durable_pools.supervisor.permits import HeldPermits
from tests.simulation.fleet import simulate
from tests.simulation.scenario import Fault, Input, Scenario, Step

SEEDS = range(300)


@pytest.mark.parametrize("first", SEEDS[::50])
def test_a_whole_fleet_keeps_its_promises_under_faults(first):
    for seed in range(first, first + 50):
        outcome = simulate(seed)
        assert not outcome.broken, f"seed {seed}: {outcome.report()}"


def test_a_seed_always_has_the_same_history():
    assert all(simulate(seed).history == simulate(seed).history != [] for seed in range(8))


def test_a_worker_that_forgets_to_report_pauses_is_caught(monkeypatch):
    monkeypatch.setattr(HeldPermits, "pause", lambda *_: None)
    assert any(simulate(seed).broken == "pause" for seed in SEEDS)


def test_a_worker_that_hands_a_job_over_before_its_checkpoint_is_caught(monkeypatch):
    monkeypatch.setattr(HeldCheckpoints, "delays", lambda *_: False)
    step = Step(name="a", durations=(1,))
    inputs = [Input(at=2 + n / 20, step=step, seconds=1, quirk="saves") for n in range(16)]
    scenario = Scenario(
        steps=[step], inputs=inputs, faults=[Fault(at=3.2, kind="drain", seconds=0)]
    )
    assert simulate(0, scenario).broken == "lost checkpoint"


def history_of(scenario):
    """Each line's time and its text, once the scenario has broken no promise."""
    outcome = simulate(0, scenario)
    assert not outcome.broken, outcome.report()
    return [(float(line[:8]), line[9:]) for line in outcome.history]


def times(history, start):
    return [at for at, text in history if text.startswith(start)]


def test_a_step_that_saves_survives_any_number_of_lost_nodes():
    step = Step(name="a", durations=(80,))
    scenario = Scenario(
        steps=[step],
        inputs=[Input(at=0, step=step, seconds=80, quirk="saves")],
        faults=[Fault(at=25 * n, kind="lose_node", seconds=0) for n in range(1, 7)],
        min_replicas=1,
        max_replicas=1,
    )
    history = history_of(scenario)
    assert len(times(history, "began a(r0)")) == 7
    assert [text for _, text in history if text.startswith("result r0")] == ["result r0 "]


def test_the_long_steps_of_a_lost_node_run_again_together():
    step = Step(name="a", durations=(60,))
    scenario = Scenario(
        steps=[step],
        inputs=[Input(at=0, step=step, seconds=60)] * 64,
        faults=[Fault(at=10, kind="lose_node", seconds=0)],
        concurrency=64,
        min_replicas=1,
        max_replicas=1,
    )
    assert times(history_of(scenario), "result")[63] < 10 + 15 + 60


@pytest.mark.parametrize("kills_whole_container", [True, False])
def test_an_input_that_needs_too_much_memory_fails_once_and_the_pool_goes_on_scaling(
    kills_whole_container,
):
    step = Step(name="a", durations=(2,))
    greedy = Input(at=0, step=step, seconds=2, quirk="greedy")
    scenario = Scenario(
        steps=[step],
        inputs=[greedy, *[Input(at=6, step=step, seconds=2)] * 40],
        concurrency=1,
        has_operator=True,
        attempts=4,
        min_replicas=0,
        max_replicas=4,
        kills_whole_container=kills_whole_container,
    )
    history = history_of(scenario)
    assert len(times(history, "out of memory")) == 2
    assert len(times(history, "result r0 ")) == 1
    assert times(history, "scaled to 4")[0] < 12


def test_the_autoscaler_adds_a_pod_for_a_suspect_when_every_pod_has_a_long_step():
    long, other = Step(name="a", durations=(150,)), Step(name="b", durations=(5,))
    scenario = Scenario(
        steps=[long, other],
        inputs=[
            Input(at=0, step=other, seconds=5, quirk="greedy"),
            *[Input(at=8, step=long, seconds=150)] * 2,
        ],
        has_operator=True,
        min_replicas=1,
        max_replicas=3,
    )
    history = history_of(scenario)
    assert times(history, "result r0")[0] < 60
    assert len(times(history, "began a(r1)")) == len(times(history, "began a(r2)")) == 1


def test_an_identical_release_of_a_batch_step_is_promoted_though_its_batches_gather_for_longer():
    step = Step(name="a", durations=(0.02,), batch_size=8, max_wait=1)
    scenario = Scenario(
        steps=[step],
        inputs=[Input(at=n / 60, step=step, seconds=0.02) for n in range(1700)],
        has_operator=True,
        is_guarded=True,
        release_at=1,
        min_replicas=1,
        max_replicas=1,
    )
    assert times(history_of(scenario), "rollout Promoting")


def test_a_step_that_will_not_stop_is_killed_in_the_end_and_its_neighbour_only_once():
    deaf, long = Step(name="a", durations=(0,), timeout=1), Step(name="b", durations=(100,))
    hanging = [Input(at=at, step=deaf, seconds=0, quirk="ignores_timeout") for at in (3, 50)]
    scenario = Scenario(
        steps=[deaf, long],
        inputs=[Input(at=0, step=long, seconds=100), *hanging],
        min_replicas=1,
        max_replicas=1,
    )
    history = history_of(scenario)
    assert times(history, "result r1") == [pytest.approx(3 + 1 + 30, abs=1)]
    assert len(times(history, "began b(r0)")) == 2


def test_a_release_that_throws_on_probation_fails_only_the_start_of_a_backlog():
    step = Step(name="a", durations=(0.05,))
    scenario = Scenario(
        steps=[step],
        inputs=[Input(at=10, step=step, seconds=0.05)] * 200,
        has_operator=True,
        is_guarded=True,
        rollout={},
        release_at=1,
        release_throws=True,
        new_leader_at=16,
        min_replicas=0,
        max_replicas=1,
    )
    history = history_of(scenario)
    assert times(history, "rollout Complete")[-1] < 10 < times(history, "rollout RolledBack")[0]
    assert 5 <= sum("a bad release" in text for _, text in history) <= 20
