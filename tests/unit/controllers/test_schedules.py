"""Windows in which a pool has a higher minReplicas."""

from datetime import datetime

import pytest

from durable_operator.api.scaling import Schedule
from durable_operator.pools.schedules import scheduled
from tests.unit.controllers.world import EPOCH, now, seconds_until, settle


def at(text):
    return datetime.fromisoformat(f"{text}Z").timestamp()


def window(cron, duration="1h", pods=3, zone="America/New_York"):
    return Schedule(cron=cron, duration=duration, min_replicas=pods, time_zone=zone)


def open_hours(schedule, day):
    """The hours of that day, in UTC, at which the window opens and closes."""
    start = at(f"{day}T00:00")
    pods = [scheduled([schedule], 1, start + 60 * n).min_replicas for n in range(24 * 60)]
    return [n / 60 for n in range(1, len(pods)) if pods[n] != pods[n - 1]]


@pytest.mark.parametrize(
    ("cron", "duration", "day", "hours"),
    [
        ("0 9 * * *", "1h", "2026-03-07", [14, 15]),
        ("0 9 * * *", "1h", "2026-03-08", [13, 14]),
        ("0 9 * * *", "1h", "2026-11-01", [14, 15]),
        pytest.param("30 2 * * *", "1h", "2026-03-08", [7, 8], id="a time that is skipped"),
        pytest.param("30 1 * * *", "15m", "2026-11-01", [5.5, 5.75], id="a time that is repeated"),
        pytest.param("0 0 * * *", "6h", "2026-03-08", [5, 11], id="across a short night"),
        pytest.param("0 0 * * *", "6h", "2026-11-01", [4, 10], id="across a long night"),
        pytest.param("0 9 * * mon-fri", "1h", "2026-03-08", [], id="on a Sunday"),
    ],
)
def test_a_window_keeps_to_local_time_through_both_clock_changes(cron, duration, day, hours):
    assert open_hours(window(cron, duration), day) == hours


@pytest.mark.parametrize(("startup", "lead"), [(None, 30), (3, 30), (240, 480)])
def test_pods_are_asked_for_in_time_to_be_ready(startup, lead):
    schedules, opens = [window("0 9 * * *", zone="UTC")], at("2026-06-01T09:00")
    before = scheduled(schedules, startup, opens - lead - 1)
    assert (before.min_replicas, before.next_at) == (0, opens - lead)
    assert scheduled(schedules, startup, opens - lead).min_replicas == 3


def test_the_highest_of_the_open_windows_counts():
    schedules = [window("0 * * * *", pods=pods) for pods in (2, 7, 4)]
    found = scheduled(schedules, 1, EPOCH)
    assert (found.min_replicas, found.why) == (7, "scaling.schedules[1] asks for 7.")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (window("0 25 * * *"), "is not valid (bad hour)"),
        (window("0 0 31 2 *"), "is not valid (bad day-of-month)"),
        (window("0 0 * * 1#2/2"), "its cron"),
        (window("0 0 */31 2 1#5"), "matches no date"),
        *(
            (window("0 0 * * *", zone=zone), "there is no timeZone")
            for zone in ("Mars/Olympus", "Europe", "../UTC", "", "zone.tab", "a\0")
        ),
    ],
)
def test_a_bad_schedule_is_named_and_the_others_are_followed(bad, message):
    found = scheduled([bad, window("* * * * *")], 1, EPOCH)
    assert found.min_replicas == 3
    assert found.problem.message.startswith("spec.scaling.schedules[0] is not followed: ")
    assert message in found.problem.message


@pytest.mark.looptime
async def test_a_sleeping_pool_wakes_for_its_window_and_sleeps_after_it(world):
    await world.begin()
    opens = (now() // 3600 + 1) * 3600 + 7 * 60
    world.put_pool(
        scaling={"schedules": [{"cron": "7 * * * *", "duration": "2m", "minReplicas": 4}]}
    )
    await settle(opens - now() - 600)
    assert world.replicas() == 0

    await seconds_until(lambda: world.replicas() == 4)
    assert now() == pytest.approx(opens - 30, abs=1)
    await settle()
    assert "scaling.schedules[0] asks for 4" in world.pool()["status"]["scalingReason"]
    await seconds_until(lambda: world.replicas() == 0)
    assert now() == pytest.approx(opens + 120, abs=2)


@pytest.mark.looptime
async def test_a_pool_with_a_bad_schedule_says_so_and_still_scales(world):
    await world.begin()
    world.put_pool(
        scaling={"schedules": [{"cron": "a b c d e", "duration": "1h", "minReplicas": 4}]}
    )
    world.send()
    await settle()
    assert (world.reason(), world.replicas()) == ("InvalidSchedule", 1)
