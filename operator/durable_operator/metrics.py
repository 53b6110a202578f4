"""The operator's Prometheus metrics. An object's series are made from its latest plan."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric

from durable_operator.model.objects import Json, Key
from durable_operator.pools.plan import PoolPlan
from durable_operator.scaling.usage import DAY_SECONDS, HOUR_SECONDS
from durable_pools.wire.limits import parse_rate

_POOL = ["pool_namespace", "pool"]  # Prometheus uses `namespace` for the operator's own
_PERIOD = [*_POOL, "period"]
_LIMIT = [*_POOL, "limit"]
_STEP = [*_POOL, "step"]
_KIND = [*_POOL, "kind"]
_GAUGES = {
    "desired_replicas": ("Pods wanted.", _POOL),
    "ready_replicas": ("Pods that are taking work.", _POOL),
    "draining_replicas": ("Pods that are finishing their last steps.", _POOL),
    "target_wait_seconds": ("The pool's targetWait.", _POOL),
    "condition": ("1 if the condition holds, and otherwise 0.", [*_POOL, "type", "reason"]),
    "waiting_jobs": ("Jobs that could start now.", [*_POOL, "step"]),
    "active_jobs": ("Jobs that the pool's working pods hold.", [*_POOL, "step"]),
    "oldest_wait_seconds": ("How long the oldest waiting job has waited.", [*_POOL, "step"]),
    "scaling_rule": ("1 for the rule that the autoscaler follows.", [*_POOL, "rule"]),
    "started_steps": ("Steps that started in the last hour or day.", _PERIOD),
    "on_time_ratio": ("The fraction of those steps that started within targetWait.", _PERIOD),
    "pod_hours": ("The pods' time in that period, with starting and draining.", _PERIOD),
    "work_hours": ("What its steps would have taken on pods that were always full.", _PERIOD),
    "limit_running": ("Steps that hold the limit's permits, in all pools.", _LIMIT),
    "limit_concurrency": ("The limit's concurrency.", _LIMIT),
    "limit_used": ("Starts and charges in the window of the limit's rate, in all pools.", _LIMIT),
    "limit_allowance": ("What the limit's rate allows in that window.", _LIMIT),
    "limit_paused": ("1 while a RetryAfter has paused the limit.", _LIMIT),
    # These are of `status.profile`, so they stay while the pool has no pods.
    "steps_per_second": ("Steps ended, over the last 15 to 30 minutes with a working pod.", _STEP),
    "step_failure_ratio": ("The fraction of those steps that failed.", _STEP),
    "step_wait_p95_seconds": ("The 95th percentile of the waits in that period.", _STEP),
    "step_duration_p95_seconds": ("The 95th percentile of the durations in that period.", _STEP),
    "start_seconds": ("The mean of a part of a start, over the newest 10 pods.", [*_POOL, "part"]),
    "pod_memory_bytes": (
        "A pod's peak in this release, its request, limit or suggestion.",
        _KIND,
    ),
    "pod_cpu_cores": ("The same for CPU, and its sustained peak, over 10 seconds.", _KIND),
}
_NAMESPACE = ["broker", "engine_namespace"]
_BROKER_GAUGES = {
    "broker_condition": (
        "1 if the condition holds, and otherwise 0.",
        ["broker", "type", "reason"],
    ),
    "broker_used_bytes": ("The memory that the broker's Redis uses.", ["broker"]),
    "broker_max_bytes": ("Its maxmemory.", ["broker"]),
    "namespace_used_bytes": ("An estimate of the memory that the namespace uses.", _NAMESPACE),
    "namespace_max_bytes": ("Its maxMemory.", _NAMESPACE),
    "namespace_over_quota": ("1 while the namespace is over its quota.", _NAMESPACE),
    "namespace_unserved_jobs": ("Jobs that wait in queues that nothing serves.", _NAMESPACE),
}


class OperatorMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.plans: Mapping[Key, PoolPlan] = {}
        self.brokers: Mapping[str, Json] = {}  # the status of each
        self.leader = Gauge("durable_operator_leader", "1 on the leader.", registry=registry)
        self.errors = Counter(
            "durable_operator_errors", "Failed writes and plans.", ["kind"], registry=registry
        )
        self.reconciles = Histogram(
            "durable_operator_tick_seconds", "CPU time for one reconcile.", registry=registry
        )
        self.errors.labels("plan")
        self.errors.labels("api")
        ProcessCollector(registry=registry)
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        gauges = {
            name: GaugeMetricFamily(f"durable_pool_{name}", text, labels=labels)
            for name, (text, labels) in _GAUGES.items()
        }
        now = time.time()
        for key, plan in self.plans.items():
            gauges["desired_replicas"].add_metric(key, plan.replicas)
            gauges["ready_replicas"].add_metric(key, plan.status.get("readyReplicas", 0))
            gauges["draining_replicas"].add_metric(key, plan.status.get("drainingReplicas", 0))
            if plan.target_wait is not None:
                gauges["target_wait_seconds"].add_metric(key, plan.target_wait)
            for each in plan.status["conditions"]:
                labels = (*key, each["type"], each["reason"])
                gauges["condition"].add_metric(labels, each["status"] == "True")
            for queue in (plan.signals and plan.signals.queues) or ():
                gauges["waiting_jobs"].add_metric((*key, queue.name), queue.waiting)
                gauges["active_jobs"].add_metric((*key, queue.name), queue.active)
                gauges["oldest_wait_seconds"].add_metric((*key, queue.name), queue.oldest)
            for limit in plan.status.get("limits", ()):
                for name, value in _use_of(limit).items():
                    gauges[f"limit_{name}"].add_metric((*key, limit["name"]), value)
            for name, label, value in _autoscaler_of(plan, now):
                gauges[name].add_metric((*key, label), value)
            for name, label, value in _profile_of(plan.state.profiler.status or {}):
                gauges[name].add_metric((*key, label), value)
        yield from gauges.values()
        yield from self._of_brokers()

    def _of_brokers(self) -> Iterator[Metric]:
        gauges = {
            name: GaugeMetricFamily(f"durable_{name}", text, labels=labels)
            for name, (text, labels) in _BROKER_GAUGES.items()
        }
        for broker, status in self.brokers.items():
            for name, labels, value in _series_of(status):
                if value is not None:
                    gauges[name].add_metric((broker, *labels), value)
        yield from gauges.values()


def _series_of(broker: Json) -> Iterator[tuple[str, list[str], float | None]]:
    for each in broker["conditions"]:
        yield "broker_condition", [each["type"], each["reason"]], each["status"] == "True"
    yield "broker_used_bytes", [], broker.get("usedBytes")
    yield "broker_max_bytes", [], broker.get("maxBytes")
    unserved: dict[str, int] = defaultdict(int)
    for each in broker.get("unservedQueues", ()):
        unserved[each["namespace"]] += each["waiting"]
    for each in broker.get("namespaces", ()):
        name = each["name"]
        yield "namespace_used_bytes", [name], each.get("usedBytes")
        yield "namespace_max_bytes", [name], each.get("maxBytes")
        yield "namespace_over_quota", [name], each.get("overQuota", False)
        yield "namespace_unserved_jobs", [name], unserved[name]


def _autoscaler_of(plan: PoolPlan, now: float) -> Iterator[tuple[str, str, float]]:
    memory = plan.state.scaling
    report = plan.state.autoscaler
    if report.status is None or plan.target_wait is None:
        return
    yield "scaling_rule", memory.tuner.rule(plan.target_wait, memory.supply.startup.seconds).name, 1
    for label, period in (("hour", HOUR_SECONDS), ("day", DAY_SECONDS)):
        totals = report.usage.over(period, now)
        yield "started_steps", label, totals.steps
        yield "pod_hours", label, totals.pod_seconds / HOUR_SECONDS
        yield "work_hours", label, totals.work_seconds / HOUR_SECONDS
        if totals.on_time is not None:
            yield "on_time_ratio", label, totals.on_time


def _profile_of(profile: Json) -> Iterator[tuple[str, str, float]]:
    """A figure that is not known has no series."""
    for step in profile.get("steps", ()):
        name = step["name"]
        yield "steps_per_second", name, step["perSecond"]
        if step["finished"]:
            yield "step_failure_ratio", name, step["failed"] / step["finished"]
        for figure in ("wait", "duration"):
            if (seconds := step.get(f"{figure}P95Seconds")) is not None:
                yield f"step_{figure}_p95_seconds", name, seconds
    for gauge, part, suffix, scale in (
        ("start_seconds", "start", "Seconds", 1),
        ("pod_memory_bytes", "memory", "Mib", 2**20),
        ("pod_cpu_cores", "cpu", "Millicores", 0.001),
    ):
        for field, value in profile.get(part, {}).items():
            if field.endswith(suffix):
                yield gauge, field.removesuffix(suffix), value * scale


def _use_of(limit: Json) -> dict[str, float]:
    totals = {name: limit[name] for name in ("running", "concurrency", "used") if name in limit}
    allowance = {"allowance": parse_rate(limit["rate"]).allowance} if "rate" in limit else {}
    return totals | allowance | {"paused": limit.get("paused", False)}
