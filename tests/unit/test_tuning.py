"""How a pool chooses its rule, in the simulator."""

import base64
import zlib
from dataclasses import astuple
from itertools import pairwise
from pathlib import Path

import pytest

from durable_operator.plugin.trace_file import read_trace
from durable_operator.scaling import record
from durable_operator.scaling.rules import RULES, safe_rule
from durable_operator.scaling.simulator.ours import Ours, replay
from durable_operator.scaling.simulator.world import Setup, TraceStep, World
from durable_operator.scaling.usage import DAY_SECONDS, HOUR_SECONDS, Usage, UsageTotals
from tests.support.traffic import BURSTY, SETUP, poisson, scenarios, sessions

STORED = Path(__file__).parents[1] / "golden" / "autoscaler-record.txt"


class Watched(Ours):
    """Notes each step's wait by when it arrived."""

    def run(self, steps, setup):
        self.world = World(steps, setup)
        self.outcome = self.world.run(self, winds_down=False)
        return self

    def late(self, since, target):
        pairs = zip(self.world.steps, self.world.waits, strict=True)
        verdicts = [wait > target for step, wait in pairs if step.arrival >= since]
        return sum(verdicts) / len(verdicts)

    def pods(self, since, until):
        history = self.outcome.history
        spans = pairwise(history)
        total = sum(a.replicas * (b.at - a.at) for a, b in spans if since <= a.at < until)
        return total / (until - since)


def later(steps, seconds):
    return [TraceStep(step.arrival + seconds, step.duration) for step in steps]


@pytest.mark.parametrize(
    ("start", "target", "baseline"), [(5, 5, 15_389), (5, 10, 12_120), (15, 10, 47_033)]
)
def test_the_bursty_trace_meets_each_target_at_about_the_cost_of_hindsight(start, target, baseline):
    outcome = replay(
        read_trace(BURSTY), Setup(concurrency=4, start_time=start, max_replicas=100), target, None
    )
    assert outcome.wait(95) <= target
    assert outcome.pod_seconds <= 1.05 * baseline


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("steady, 5 slots", 5_500),
        ("40-minute steps", 220_000),
        ("4-minute pod start", 208_000),
    ],
)
def test_the_hardest_generated_cases_meet_their_targets_cheaply(name, most):
    traffic = scenarios()[name]
    outcome = replay(traffic.steps, traffic.setup, traffic.target, 60)
    assert (outcome.wait(95) <= traffic.target, outcome.pod_seconds <= most) == (True, True)


@pytest.mark.parametrize(("target", "least", "most"), [(10, 0.95, 1.1), (60, 0, 0.1)])
def test_under_auto_the_last_pod_stays_only_if_a_new_one_would_be_late(target, least, most):
    steps = poisson(lambda _: 0.01, 10, DAY_SECONDS)
    outcome = replay(steps, Setup(concurrency=1, start_time=30, max_replicas=10), target, None)
    assert outcome.wait(95) <= target
    assert least < outcome.pod_seconds / (steps[-1].arrival - steps[0].arrival) < most


def test_a_duration_for_idle_timeout_outranks_any_rules_spare_pods():
    steps = [TraceStep(1000 * n, 10) for n in range(60)]
    outcome = replay(steps, Setup(concurrency=1, start_time=30, max_replicas=10), 10, 60)
    assert sum(not sample.replicas for sample in outcome.history) >= 60


def test_traffic_that_turns_bursty_is_on_time_again_within_ten_minutes():
    setup = Setup(concurrency=4, start_time=15, max_replicas=100)
    steps = poisson(lambda _: 2, 3, 2 * HOUR_SECONDS) + later(read_trace(BURSTY), 2 * HOUR_SECONDS)
    assert Watched(setup, 10, None).run(steps, setup).late(2 * HOUR_SECONDS + 600, 10) < 0.05


def test_traffic_that_turns_steady_is_served_cheaply_within_three_hours():
    setup = Setup(concurrency=4, start_time=15, max_replicas=100)
    steps = read_trace(BURSTY) + later(poisson(lambda _: 6, 3, 4 * HOUR_SECONDS), HOUR_SECONDS)
    pool = Watched(setup, 10, None).run(steps, setup)
    assert pool.pods(1800, 3400) > 8
    assert pool.pods(4 * HOUR_SECONDS, 5 * HOUR_SECONDS) < 2.5


def test_skipping_quiet_seconds_changes_little(monkeypatch):
    steps, setup = (
        sessions(300, 6, 10, 20, 3 * HOUR_SECONDS),
        Setup(concurrency=1, start_time=10, max_replicas=100),
    )
    quick = replay(steps, setup, 30, 60)
    monkeypatch.setattr(Ours, "skip", lambda *_: 0)
    thorough = replay(steps, setup, 30, 60)
    assert len(quick.history) < 0.7 * len(thorough.history)
    assert quick.pod_seconds == pytest.approx(thorough.pod_seconds, rel=0.03)


def test_what_was_learned_is_kept_in_a_small_record():
    tuner = Watched(SETUP, 5, None).run(read_trace(BURSTY), SETUP).memory.tuner
    usage = Usage()
    for at in range(0, 2 * DAY_SECONDS, 60):
        usage = usage.plus(
            UsageTotals(steps=10, late=at % 7 / 9, pod_seconds=120.7, work_seconds=60.1), at
        )

    text = record.encode(tuner, usage, at)
    recalled, recalled_usage = record.decode(text)

    assert len(text) <= 2048
    assert (recalled.followed, recalled.why(5, 5)) == (tuner.followed, tuner.why(5, 5))
    assert recalled.scores.pod_seconds == pytest.approx(tuner.scores.pod_seconds, rel=0.001)
    assert astuple(recalled_usage.over(DAY_SECONDS, at)) == pytest.approx(
        astuple(usage.over(DAY_SECONDS, at))
    )
    assert (usage.over(HOUR_SECONDS, at).steps, usage.over(DAY_SECONDS, at).steps) == (600, 14_400)
    assert usage.over(HOUR_SECONDS, at + HOUR_SECONDS) == UsageTotals()


def test_a_stored_record_still_opens():
    tuner, usage = record.decode(STORED.read_text())
    assert RULES[tuner.followed].name == "backlog=0.3 headroom=none spare=1 hold=0.5"
    assert (tuner.basis, usage.over(DAY_SECONDS, 0).steps) == ((5, 4, -1), 8819)


def packed(data):
    return base64.b64encode(zlib.compress(data)).decode()


@pytest.mark.parametrize(
    "damage",
    [
        lambda _: "",
        lambda _: "é",
        lambda data: packed(data[:-1]),
        lambda data: packed(data * 10_000),
        lambda data: packed(b"else" + data[4:]),
        lambda data: packed(data[:40] + b"\xff" * (len(data) - 40)),
    ],
)
def test_with_a_record_that_cannot_be_read_a_pool_starts_safe(damage):
    data = zlib.decompress(base64.b64decode(STORED.read_text()))
    tuner, usage = record.decode(damage(data))
    assert (tuner.rule(5, 30), usage) == (safe_rule(5, 30), Usage())
