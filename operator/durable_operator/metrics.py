"""The operator's Prometheus metrics. A pool's series are made from its latest plan."""

import time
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
}


class OperatorMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.plans: Mapping[Key, PoolPlan] = {}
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
        yield from gauges.values()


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


def _use_of(limit: Json) -> dict[str, float]:
    totals = {name: limit[name] for name in ("running", "concurrency", "used") if name in limit}
    allowance = {"allowance": parse_rate(limit["rate"]).allowance} if "rate" in limit else {}
    return totals | allowance | {"paused": limit.get("paused", False)}
