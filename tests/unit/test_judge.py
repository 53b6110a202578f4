"""The judge of a guarded rollout, on simulated traffic, and how pods are divided."""

from dataclasses import replace

import pytest

from durable_operator.api.rollout import RolloutSpec
from durable_operator.pools.rollout.share import PodCounts, divide_pods
from tests.support.releases import BAD_RELEASES, Fault, Traffic, any_traffic, simulate


def test_under_one_percent_of_good_releases_are_rolled_back():
    results = [simulate(seed, any_traffic(seed)) for seed in range(200)]
    assert sum(each.verdict.is_bad for each in results) < 2
    assert {each.verdict.reason for each in results} >= {"Passed", "NoEvidence"}


@pytest.mark.parametrize("retry", [True, False])
@pytest.mark.parametrize("fault", BAD_RELEASES)
def test_a_bad_release_is_rolled_back_within_a_minute(fault, retry):
    for seed in range(10):
        result = simulate(seed, Traffic(retry=retry), BAD_RELEASES[fault])
        assert (result.verdict.is_bad, result.seconds <= 60) == (True, True)


@pytest.mark.parametrize("rate", [1, 20, 1000])
def test_a_release_that_always_throws_fails_few_steps_however_busy_the_pool(rate):
    for seed in range(10):
        assert simulate(seed, Traffic(rate=rate, retry=False), Fault(fails=1)).failures <= 40


@pytest.mark.parametrize("hangs", [False, True])
def test_an_outage_that_hits_both_releases_rolls_neither_back(hangs):
    for seed in range(10):
        traffic = Traffic(outage=(10 + seed, 50), outage_hangs=hangs)
        assert not simulate(seed, traffic).verdict.is_bad


def test_a_slowdown_within_max_slowdown_is_tolerated():
    assert simulate(0, Traffic(), Fault(slowdown=1.5)).verdict.reason == "Passed"


@pytest.mark.parametrize("share", [0.05, 0.1, 0.25])
@pytest.mark.parametrize("rate", [20, 500])
def test_the_candidate_takes_about_its_share(rate, share):
    assert simulate(0, Traffic(rate=rate, share=share)).share == pytest.approx(share, rel=0.15)


@pytest.mark.parametrize(
    ("fields", "wanted", "lacks_room", "given"),
    [
        ({}, (4, 1), False, (4, 1)),
        ({}, (4, 3), False, (4, 1)),
        ({"max_surge": 0, "max_unavailable": 1}, (4, 1), False, (3, 1)),
        ({"max_surge": 0, "max_unavailable": 1}, (2, 1), False, (2, 1)),
        ({"max_surge": 0, "max_unavailable": 1}, (2, 1), True, (1, 1)),
        ({"max_surge": 0, "max_unavailable": "100%"}, (4, 9), False, (1, 3)),
    ],
)
def test_pods_are_divided_within_max_surge_and_max_unavailable(fields, wanted, lacks_room, given):
    wanted, given = (PodCounts(stable=stable, candidate=new) for stable, new in (wanted, given))
    assert divide_pods(RolloutSpec(**fields), wanted, 4, lacks_room) == given


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_a_release_that_fails_one_input_in_sixty_is_judged_until_it_is_rolled_back(share):
    traffic = Traffic(background=0, share=share)
    results = [simulate(seed, traffic, Fault(fails=1 / 60)) for seed in range(20)]
    assert sum(each.verdict.is_bad for each in results) >= 19
    tolerant = replace(traffic, tolerance=0.08)
    assert simulate(0, tolerant, Fault(fails=1 / 60)).verdict.reason == "Passed"


@pytest.mark.parametrize(
    ("rate", "reason", "seconds", "words"),
    [
        (1, "NoEvidence", 60, "the pool is too quiet. It failed 0 of"),
        (6, "NoEvidence", 240, "it fails at most 2."),
        (20, "Passed", 160, "it fails at most 1% more"),
    ],
)
def test_a_good_release_waits_for_minutes_at_most_and_is_told_only_what_was_shown(
    rate, reason, seconds, words
):
    result = simulate(0, Traffic(rate=rate, background=0))
    assert (result.verdict.reason, result.seconds <= seconds) == (reason, True)
    assert words in result.verdict.message
