"""The operator with 200 busy pools, on a real API server with no node.

The workers are played here: their pods are marked ready, and their heartbeats, counters and
leases are written to Redis once a second. A real worker writes an idle name's heartbeat less often.
"""

import json
import random
import threading
import time
from bisect import bisect_left
from collections import Counter

import psutil

from durable_operator.model.problems import timestamp
from durable_pools.wire.status import BUCKETS, Counters, Feature, Peaks, StartTimes
from tests.benchmarks.operator import Wakings, cpu_seconds, fill, percent_since, wake_one_by_one
from tests.benchmarks.report import Report, percentile
from tests.e2e.tenant import Tenant
from tests.support.bus import BullBus, now_ms
from tests.support.kube import connected
from tests.support.operator import OperatorProcess, install_crds, redis_of
from tests.support.waiting import until

CLUSTER = "with-no-pods"
BUSY, ASLEEP, PODS, SLOTS = 200, 40, 2, 4
STEP_MS, MEASURED = 300, 30
_READY = {
    "phase": "Running",
    "conditions": [{"type": "Ready", "status": "True"}],
    "containerStatuses": [
        {"name": "worker", "image": "i", "imageID": "", "ready": True, "restartCount": 0}
        | {"state": {"running": {"startedAt": timestamp(time.time())}}}
    ],
}


class Workers(threading.Thread):
    """Each pod runs 5 to 15 steps a second of its pool's first name, and beats for all three."""

    def __init__(self, kube, namespace, bus):
        super().__init__(daemon=True)
        self.is_done, self._bus, self._began = False, bus, now_ms()
        self._pods = {}
        until(lambda: len(kube.items("pods", namespace)) == BUSY * PODS, 300, every=2)
        for pod in kube.items("pods", namespace):
            name = pod["metadata"]["name"]
            kube.patch("pods", namespace, f"{name}/status", {"status": _READY})
            self._pods[name] = name.partition("-")[0]

    def run(self):
        draw, finished = random.Random(1), Counter()
        for pod, pool in self._pods.items():
            queue = self._bus.queue(f"{pool}.a")
            for job in (f"{pod}-{slot}" for slot in range(SLOTS - 1)):
                self._bus.redis.lpush(f"{queue}active", job)
                self._bus.redis.set(f"{queue}{job}:lock", f"py-{pod}:{self._began}:1")
        while not self.is_done:
            pipeline = self._bus.redis.pipeline(transaction=False)
            for pod, pool in self._pods.items():
                finished[pod] += (steps := draw.randint(5, 15))
                pipeline.incrby(f"{self._bus.queue(f'{pool}.a')}id", steps)
                for step, heartbeat in self._heartbeats(pool, finished[pod], draw).items():
                    key = f"{self._bus.prefix}-worker-heartbeat:{pool}.{step}:py-{pod}"
                    pipeline.set(key, heartbeat, ex=35)
            pipeline.execute()
            time.sleep(1 - time.time() % 1)

    def _heartbeats(self, pool, finished, draw):
        """By step, with the fields that a real worker writes."""
        used, available = draw.randint(90, 110) * 2**20, 2**30
        status = {
            "runtime": "python",
            "concurrency": {"mode": "fixed", "limit": SLOTS},
            "inFlight": SLOTS - 1,
            "rssBytes": used,
            "rssLimitBytes": available,
            "rssPct": round(100 * used / available, 2),
            "cpuPct": round(draw.uniform(20, 40), 2),
            "peaks": Peaks(120 * 2**20, 450, 350),
            "p95Ms": round(draw.uniform(STEP_MS, 1.2 * STEP_MS), 3),
            "throughputPerMin": round(draw.uniform(500, 700), 2),
            "startedAt": self._began,
            "features": list(Feature),
            "startMs": StartTimes(400, 900, 100),
            "inputFields": ["id", "options.language", "text"],
        }
        idle = Counters(waits=(0,) * len(BUCKETS))
        busy = Counters(
            in_flight=SLOTS - 1,
            finished=finished,
            run_ms=finished * STEP_MS,
            busy_ms=(finished + 1) * STEP_MS,
            waits=(finished + SLOTS - 1, *idle.waits[1:]),
            durations=(0,) * bisect_left(BUCKETS, STEP_MS / 1000) + (finished,),
        )
        own = {step: {"queue": idle.to_wire()} for step in "abc"}
        own["a"] = {"queue": busy.to_wire(), "imageSteps": [f"{pool}.{step}" for step in own]}
        common = {"ts": now_ms(), "descriptorHash": "10a4be73d4c8ed5b"}
        return {step: json.dumps(common | {"status": status | own[step]}) for step in own}


def measure(kube, operator, server, report):
    tenant = Tenant(kube, "bench", redis_of(server), database=0)
    tenant.defaults = {"worker": {"image": "worker:1"}, "concurrency": SLOTS}
    bus = BullBus(server.client, "durable-bench")
    fill(tenant, operator, range(ASLEEP + BUSY))
    for number in range(ASLEEP, ASLEEP + BUSY):
        tenant.edit_pool(f"p{number}", scaling={"minReplicas": PODS, "maxReplicas": PODS})
    workers = Workers(kube, tenant.name, bus)
    workers.start()

    def tuned():
        statuses = (pool["status"] for pool in kube.items("durableworkerpools", tenant.name))
        return sum("did best" in each.get("autoscaler", {}).get("why", "") for each in statuses)

    until(lambda: tuned() == BUSY, 600, every=10)
    before = cpu_seconds(operator, server)
    time.sleep(MEASURED)
    cpu, redis = percent_since(before, MEASURED, operator, server)
    report.add("% of a core", f"and {redis:.3g}% for Redis, workers included", cpu, at_most=20)
    report.add(
        "MiB", "", psutil.Process(operator.process.pid).memory_info().rss / 2**20, at_most=300
    )
    delays = wake_one_by_one(Wakings(kube, tenant.name), bus, range(ASLEEP))
    report.add("p95 seconds to wake another pool", "", percentile(delays, 0.95), at_most=0.3)

    for number in range(ASLEEP, ASLEEP + BUSY):
        bus.dispatch(f"p{number}.a")
    time.sleep(15)  # for each pool's conditions to settle
    before = cpu_seconds(operator, server)
    time.sleep(MEASURED)
    cpu, _ = percent_since(before, MEASURED, operator, server)
    report.add("% of a core while a job waits in every pool", "", cpu, at_most=20)
    workers.is_done = True
    workers.join()


def run(server):
    report = Report(f"The operator, with {BUSY} busy pools")
    with connected() as kube:
        install_crds()
        with OperatorProcess(server.folder) as operator:
            measure(kube, operator, server, report)
    report.show()
