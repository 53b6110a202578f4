"""The peaks and the start times that a worker reports, and the record that a pool keeps of them."""

import json

import pytest

from durable_operator.pools.profile import record
from durable_operator.pools.profile.figures import figures
from durable_pools.supervisor.peaks import PeakTracker
from durable_pools.wire.status import BUCKETS, Counters, Heartbeat, read_heartbeat


def test_memory_that_came_and_went_between_two_readings_is_counted_once():
    tracker = PeakTracker(0, 0)
    tracker.observe_memory(100, 1000, {1: (40, 40), 2: (60, 60)})
    tracker.observe_memory(100, 1000, {1: (40, 40), 2: (60, 360)})
    assert tracker.peaks.memory_bytes == 400

    tracker.observe_memory(350, 1000, {1: (290, 290), 2: (60, 360)})
    assert tracker.peaks.memory_bytes == 400


def test_cpu_has_a_peak_for_a_second_and_one_for_ten():
    tracker = PeakTracker(50, 0)  # what the start took is left out
    tracker.observe_cpu(50.01, 0.001)
    assert tracker.peaks[1:] == (None, None)

    total = 50
    for second, cores in enumerate([0] * 20 + [2, 1, 1] + [0] * 20, 1):
        total += cores
        tracker.observe_cpu(total, second)
    assert tracker.peaks[1:] == (2000, 400)


def heartbeat(**status):
    return read_heartbeat(json.dumps({"status": {"concurrency": {"limit": 1}, **status}}).encode())


@pytest.mark.parametrize("field", ["peaks", "startMs"])
@pytest.mark.parametrize("value", [None, 1, "abc", {}, [1], [1, [], 1], [1e999, 1, 1]])
def test_an_odd_value_makes_a_heartbeat_that_says_nothing(field, value):
    assert heartbeat(**{field: value}) == Heartbeat()


def test_numbers_and_lists_are_cut_to_size():
    queue = Counters(durations=(1,) * 1000).to_wire()
    read = heartbeat(peaks=[10**30, -1, None, 4], startMs=[None, 1, 2, 3], queue=queue)
    assert (read.peaks, read.start) == ((2**53, 0, None), (None, 1, 2))
    assert len(read.counters.durations) == len(BUCKETS)


def test_a_record_in_the_stored_format_is_read():
    stored = (
        '["abc",100,[[100,60000,{"a":[120,3,[120],[0,120]]}]],[[100,7,[0,2000,300,5000,null]]],'
        "[200,128,null],[950,100,null],400,false,true,false]"
    )
    profile = figures(record.decode(stored), 160)
    assert (profile.steps[0].per_second, profile.steps[0].failed) == (2, 3)
    assert (profile.start.image_seconds, profile.start.lifespan_seconds) == (2, None)
    assert (profile.memory.suggested_mib, profile.cpu.suggested_millicores) == (240, 500)
