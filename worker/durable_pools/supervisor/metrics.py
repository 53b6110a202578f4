"""The worker's Prometheus metrics, built from its own counts only when they are scraped."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from durable_pools.supervisor.records import Histogram, ServedName
from durable_pools.wire.status import BUCKETS


@dataclass(frozen=True)
class Metrics:
    names: Collection[ServedName] = ()
    ready: bool = False
    concurrency: int = 0
    runner_crashes: int = 0
    leases_lost: int = 0

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("durable_worker_ready", "1 while it can claim.", int(self.ready))
        yield GaugeMetricFamily(
            "durable_worker_concurrency_limit", "Steps it may run for each name.", self.concurrency
        )
        yield CounterMetricFamily(
            "durable_worker_runner_crashes", "Runners that died.", self.runner_crashes
        )
        yield CounterMetricFamily(
            "durable_worker_leases_lost", "Jobs whose lease it lost.", self.leases_lost
        )
        running = GaugeMetricFamily("durable_steps_in_flight", "Steps running.", labels=["step"])
        ended = CounterMetricFamily("durable_steps", "Steps ended.", labels=["step", "status"])
        waits = HistogramMetricFamily(
            "durable_step_wait_seconds", "From being queued to being claimed.", labels=["step"]
        )
        durations = HistogramMetricFamily(
            "durable_step_duration_seconds", "From being claimed to ending.", labels=["step"]
        )
        for each in self.names:
            running.add_metric([each.name], len(each.in_flight))
            ended.add_metric([each.name, "completed"], sum(each.durations.counts) - each.failed)
            ended.add_metric([each.name, "failed"], each.failed)
            waits.add_metric([each.name], _cumulative(each.waits), each.waits.total)
            durations.add_metric([each.name], _cumulative(each.durations), each.durations.total)
        yield from (running, ended, waits, durations)


def _cumulative(histogram: Histogram) -> list[tuple[str, int]]:
    bounds = map(floatToGoString, BUCKETS)
    return list(zip(bounds, accumulate(histogram.counts), strict=True))
