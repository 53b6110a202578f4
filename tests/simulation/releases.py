"""Releases of a pool on the default rollout settings, from the edit to the end of probation.

The seeds of `scenario.py` pack their faults into a few seconds. These draw what a pool meets on an
ordinary day instead, so that the share of good releases that are rolled back means something.
"""

from random import Random

from tests.simulation.fleet import simulate
from tests.simulation.scenario import Fault, Input, Scenario, Step

_RELEASE_AT = 40
_TRAFFIC_SECONDS = 420  # long enough for a quiet pool's minute of judging, and all of its probation
_MAX_INPUTS = 400  # after the release


def draw_release(draw, outage_seconds=0):
    """A sleeping, quiet or busy pool, in which up to 20% of the inputs fail on any release."""
    steps = [
        Step(name=name, durations=draw.choice([(0.05, 0.2), (0.3, 1.5), (0.1, 0.1, 0.3, 6)]))
        for name in "abc"[: draw.choice([1, 1, 2, 3])]
    ]
    bad_share = draw.choice([0, 0, 0.002, 0.02, 0.05, 0.2])
    kind = draw.choice(["sleeping", "sleeping", "quiet", "quiet", "busy"])
    rate = draw.choice([5, 10] if kind == "busy" else [0.02, 0.1, 0.5])
    history = [draw.uniform(1, 10) for _ in range(draw.choice([0, 3, 30]))]
    begins = _RELEASE_AT + (15 if kind == "sleeping" else -2)
    times = [begins] * draw.choice([0, 0, 30])
    at = begins
    while (at := at + draw.expovariate(rate)) < begins + _TRAFFIC_SECONDS:
        times.append(at)
    times = times[:_MAX_INPUTS]
    scenario = Scenario(
        steps=steps,
        concurrency=8,
        min_replicas=int(kind == "quiet"),
        max_replicas=3,
        release_at=_RELEASE_AT,
        is_guarded=True,
        rollout={},
        has_operator=True,
        new_leader_at=draw.choice([None, None, draw.uniform(_RELEASE_AT, _RELEASE_AT + 120)]),
        attempts=draw.choice([1, 1, 3]),
    )
    for at in sorted(history + times):
        step = draw.choice(steps)
        quirk = "raises" if draw.random() < bad_share else ""
        seconds = draw.choice(step.durations)
        scenario.inputs.append(Input(at=at, step=step, seconds=seconds, quirk=quirk))
    if outage_seconds:
        at = draw.uniform(_RELEASE_AT, _RELEASE_AT + _TRAFFIC_SECONDS)
        scenario.faults.append(Fault(at=at, kind="provider_fails", seconds=outage_seconds))
    return scenario


def release(seed, outage_seconds=0, throws=False):
    scenario = draw_release(Random(seed), outage_seconds)
    scenario.release_throws = throws
    return simulate(seed, scenario)
