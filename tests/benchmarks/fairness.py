"""`fair_by`: a small customer behind a large one's backlog, and what sorting it costs Redis.

With TRACE set to a CSV file of `arrival_s`, `duration_s` and `tenant`, it also replays that.
"""

import asyncio
import csv
import heapq
import json
import math
import os
from collections import Counter
from statistics import median

from durable_pools.queues.jobs import Action, ClaimRequest, Settlement
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.redis.backend import REDIS_TRANSPORTS
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.wire.messages import read_task
from durable_pools.wire.payloads import PayloadBounds
from tests.benchmarks import contenders
from tests.benchmarks.report import Report, percentile
from tests.support.bus import BUSES
from tests.support.waiting import until

ROUNDS = 3
# Each is what the large customer has queued: how many jobs, and what comes before the key in each.
BACKLOGS = {
    "2,000 jobs": (2_000, None),
    "20,000 jobs": (20_000, None),
    "200,000 jobs": (200_000, None),
    "200 jobs of 1 MiB of text": (200, "x" * 2**20),
    "200 jobs of 20,000 strings": (200, ["x"] * 20_000),
}


def task(name, number, customer, seconds=0, bulk=None):
    ids = {"runId": f"r{number}", "seq": 0, "name": name, "stepId": f"r{number}:0", "group": name}
    value = {"bulk": bulk, "customer": {"id": customer}, "seconds": seconds}
    return json.dumps({**ids, "input": value, "attempt": 1}, separators=(",", ":"))


def behind_a_backlog(server, bus, count, bulk):
    """Seconds from the first start until the small customer's fifth end, and Redis's longest call.

    The worker finds the whole backlog unsorted, as it does when a pool wakes from zero.
    """
    client, tasks = server.client, (task("fair", n, "large", 0.05, bulk) for n in range(count))
    client.flushall()
    bus.flood("fair", tasks)
    for number in range(5):
        bus.push("fair", task("fair", count + number, "small", 0.05))
    client.config_set("slowlog-log-slower-than", 1000)
    client.config_set("slowlog-max-len", 100_000)
    client.slowlog_reset()

    def outputs():
        found = [result["output"] for result in bus.results()]
        return sum(output["id"] == "small" for output in found) == 5 and found

    app = "tests.benchmarks.fair_app:worker"
    with contenders.running(
        contenders.ours(server.port, "durable", 4, ["fair"], bus.transport, app)
    ):
        done = until(outputs, timeout=120, every=0.25)
        longest_us = max((call["duration"] for call in client.slowlog_get(100_000)), default=1000)
    ended = max(output["ended"] for output in done if output["id"] == "small")
    return ended - min(output["began"] for output in done), longest_us / 1000


async def replay(server, bus, rows, slots, is_fair):
    """Each tenant's waits. The queue is real, and the clock jumps from one event to the next."""
    server.client.flushall()
    name = bus.queue("fair")
    fair_by = {name: ("customer", "id")} if is_fair else {}
    options = LeaseOptions(
        instance="py-1", lease=3600, max_stalls=1, max_bytes=2**20, fair_by=fair_by
    )
    queue = REDIS_TRANSPORTS[bus.transport].queue(Endpoint.parse(server.url), [name], options)
    running, waits, arrived = [], [], 0
    while len(waits) < len(rows):
        next_arrival = rows[arrived][0] if arrived < len(rows) else math.inf
        if running and running[0][0] <= next_arrival:
            now, _, job = heapq.heappop(running)
            done = [Settlement(Action.COMPLETE, job)]
        else:
            bus.push("fair", task("fair", arrived, rows[arrived][2]))
            now, arrived, done = next_arrival, arrived + 1, []
        if free := slots - len(running):
            for job in (await queue.exchange(done, [ClaimRequest(name, free)], free)).jobs:
                number = int(read_task(job.data, PayloadBounds())[0].run_id[1:])
                at, seconds, tenant = rows[number]
                waits.append((tenant, now - at))
                heapq.heappush(running, (now + seconds, number, job))
    await queue.close()
    return waits


def replay_trace(server, path):
    with open(path, newline="", encoding="utf-8-sig") as file:  # noqa: PTH123
        rows = sorted(
            (float(row["arrival_s"]), float(row["duration_s"]), row["tenant"])
            for row in csv.DictReader(file)
        )
    # A tenant is small if it sent under 1% of the steps.
    sent, bus = Counter(row[2] for row in rows), BUSES["bullmq"](server.client)
    small = {tenant for tenant, count in sent.items() if count < len(rows) / 100}
    print(f"{len(small)} of {len(sent)} tenants are small, with {sum(map(sent.get, small))} steps")
    for slots in (1, 2, 4):
        for is_fair in (False, True):
            waits = asyncio.run(replay(server, bus, rows, slots, is_fair))
            p95 = [
                percentile([wait for tenant, wait in waits if (tenant in small) == is_small], 0.95)
                for is_small in (True, False)
            ]
            way = "fair" if is_fair else "by age"
            print(f"{slots} slots, {way}: p95 wait {p95[0]:,.0f} s small, {p95[1]:,.0f} s large")


def run(server):
    report = Report("Five steps behind another customer's backlog")
    for transport, make_bus in BUSES.items():
        for backlog, (count, bulk) in BACKLOGS.items():
            bus = make_bus(server.client)
            runs = [behind_a_backlog(server, bus, count, bulk) for _ in range(ROUNDS)]
            seconds, longest_ms = map(median, zip(*runs, strict=True))
            report.add(f"{transport}, {backlog}: seconds", "", seconds, at_most=2)
            figures = f"{max(run[1] for run in runs):.1f} in the worst round"
            report.add(f"{transport}, {backlog}: longest call, ms", figures, longest_ms, at_most=10)
    report.show()
    if path := os.environ.get("TRACE"):
        replay_trace(server, path)
