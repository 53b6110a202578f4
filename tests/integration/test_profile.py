"""What a real worker's heartbeats say of its start, its peaks and its steps' durations."""

import json
import time

from durable_operator.pools.counters import p95
from durable_pools.wire.status import read_heartbeat
from tests.support.sites import on_one_store
from tests.support.waiting import until


@on_one_store
def test_a_heartbeat_has_the_parts_of_the_start_and_a_peak_that_has_passed(launch, bus):
    def heartbeat(finished):
        found = (read_heartbeat(json.dumps(each).encode()) for each in bus.heartbeats("spike"))
        return next((each for each in found if each.counters.finished == finished), None)

    began = time.monotonic()
    launch("spike", app="tests.apps.costly:worker")
    first = until(lambda: heartbeat(0))
    elapsed_ms = 1000 * (time.monotonic() - began)

    assert first.start.import_ms >= 400
    assert first.start.lifespan_ms >= 190
    assert first.start.worker_ms > 0
    assert sum(first.start) <= elapsed_ms + 20  # the kernel has a process's start to 10 ms

    bus.result(bus.dispatch("spike", 200))
    last = until(lambda: heartbeat(1))

    assert last.start == first.start
    assert last.peaks.memory_bytes >= max(last.rss_bytes + 150 * 2**20, 200 * 2**20)
    assert last.peaks.millicores >= last.peaks.sustained_millicores > 0
    assert p95(last.counters.durations) > 0.25
