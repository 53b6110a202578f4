"""The operator with 1,000 pools of 3 steps each, on a real API server with no node."""

import json
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import requests
from rich.progress import track

from tests.benchmarks.report import Report, percentile
from tests.e2e.tenant import Tenant
from tests.support.bus import BullBus
from tests.support.kube import connected, manifest
from tests.support.operator import OperatorProcess, install_crds, redis_of
from tests.support.waiting import until

CLUSTER = "with-no-pods"
QUIET = 20  # seconds over which idle cost is measured


class Wakings:
    """When each Deployment was first seen with a replica, by a watch of our own."""

    def __init__(self, kube, namespace):
        self.at = {}
        url = f"{kube.root}/apis/apps/v1/namespaces/{namespace}/deployments"
        start = requests.get(url, {"limit": 1}, timeout=60).json()["metadata"]["resourceVersion"]
        stream = requests.get(url, {"watch": "true", "resourceVersion": start}, stream=True)
        threading.Thread(target=self._follow, args=[stream], daemon=True).start()

    def _follow(self, stream):
        with suppress(requests.RequestException):
            for line in stream.iter_lines(chunk_size=None):
                body = json.loads(line)["object"]
                if body["spec"]["replicas"]:
                    self.at.setdefault(body["metadata"]["name"], time.perf_counter())


def samples(text, name, *words):
    lines = (line for line in text.splitlines() if line.startswith(name))
    return sum(float(line.split()[-1]) for line in lines if all(word in line for word in words))


def api_writes(kube):
    text = kube.text("/metrics")
    return sum(
        samples(text, "apiserver_request_total", f'resource="{resource}"', f'verb="{verb}"')
        for resource in ("durableworkerpools", "durablebrokers", "deployments", "secrets", "events")
        for verb in ("POST", "PUT", "PATCH", "APPLY", "DELETE")
    )


def fill(tenant, operator, numbers):
    def add(number):
        tenant.add_pool(f"p{number}", steps=[f"p{number}.{step}" for step in "abc"])

    with ThreadPoolExecutor(4) as threads:
        list(track(threads.map(add, numbers), "Adding pools", len(numbers)))
    idle = ("durable_pool_condition", 'reason="Idle"')
    until(lambda: samples(operator.get("/metrics"), *idle) == numbers.stop, 600, every=3)
    writes = None
    while writes != (writes := api_writes(tenant.kube)):
        time.sleep(3)


def cpu_seconds(operator, server):
    own, info = psutil.Process(operator.process.pid).cpu_times(), server.client.info("cpu")
    return own.user + own.system, info["used_cpu_sys"] + info["used_cpu_user"]


def percent_since(before, seconds, operator, server):
    now = cpu_seconds(operator, server)
    return [100 * (after - then) / seconds for after, then in zip(now, before, strict=True)]


def idle_cost(kube, operator, server):
    """Percent of a core, MiB, API writes, percent of Redis, and calls that took Redis 5 ms."""
    process, client = psutil.Process(operator.process.pid), server.client
    client.config_set("slowlog-log-slower-than", 5000)
    writes = api_writes(kube)
    client.slowlog_reset()
    before = cpu_seconds(operator, server)
    time.sleep(QUIET)
    cpu, redis = percent_since(before, QUIET, operator, server)
    slow = client.slowlog_len()
    return cpu, process.memory_info().rss / 2**20, api_writes(kube) - writes, redis, slow


def cost_of_edits(tenant, operator, server):
    """Percent of a core and of Redis while one pool's steps are changed ten times a second."""
    tenant.edit_pool("p0", rollout={"strategy": "Rolling"})  # no pod runs here to prove a release
    before, began = cpu_seconds(operator, server), time.perf_counter()
    for number in range(1, 10 * QUIET + 1):
        tenant.edit_pool("p0", steps=["p0.b", f"p0.edit-{number % 7}"])
        time.sleep(max(began + number / 10 - time.perf_counter(), 0))
    shares = percent_since(before, time.perf_counter() - began, operator, server)
    tenant.edit_pool("p0", steps=[f"p0.{step}" for step in "abc"])
    tenant.says("Idle", "p0")
    return shares


def add_strangers(kube, namespace):
    ballast = {"ballast": "x" * 20_000}
    pod = {"containers": [{"name": "c", "image": "i", "args": [*ballast.values()]}]}
    kube.create("namespaces", manifest("Namespace", namespace))
    until(lambda: kube.get("serviceaccounts", namespace, "default"))
    for number in track(range(500), "Adding unrelated Pods and Secrets"):
        kube.create("secrets", manifest("Secret", f"s{number}", namespace, stringData=ballast))
        kube.create("pods", manifest("Pod", f"p{number}", namespace, spec=pod))


def wake_one_by_one(wakings, bus, numbers):
    """Seconds from each pool's first job to its first replica."""
    draw, delays = random.Random(1), []
    for number in track(numbers, "Waking one at a time"):
        time.sleep(draw.random() / 2)
        began = time.perf_counter()
        bus.dispatch(f"p{number}.b")
        delays.append(until(lambda n=number: wakings.at.get(f"p{n}")) - began)
    return delays


def failovers(folder, report):
    for how, goal in ((signal.SIGTERM, 3), (signal.SIGKILL, 20)):
        with OperatorProcess(folder) as first:
            until(lambda: first.is_leader)
            with OperatorProcess(folder) as second:
                began = time.perf_counter()
                first.process.send_signal(how)
                until(lambda: second.is_leader, 60, every=0.1)
                report.add(
                    f"Seconds to take over after {how.name}",
                    "",
                    time.perf_counter() - began,
                    at_most=goal,
                )


def at_scale(kube, operator, server, report):
    tenant = Tenant(kube, "bench", redis_of(server), database=0)
    tenant.defaults = {"worker": {"image": "worker:1"}}
    bus = BullBus(server.client, "durable-bench")
    fill(tenant, operator, range(100))
    few = idle_cost(kube, operator, server)
    add_strangers(kube, "strangers")
    grown = psutil.Process(operator.process.pid).memory_info().rss / 2**20 - few[1]
    report.add("MiB added by 500 unrelated Pods and Secrets", "", grown, at_most=1)
    few_edits = cost_of_edits(tenant, operator, server)

    fill(tenant, operator, range(100, 1000))
    many = idle_cost(kube, operator, server)
    goals = {"% of a core": 8, "MiB": 200, "API writes": 0, "% of Redis": 5, "calls over 5 ms": 0}
    for (measure, goal), small, large in zip(goals.items(), few, many, strict=True):
        report.add(f"Idle: {measure}", f"{small:.3g} with 100 pools", large, at_most=goal)
    report.add("Idle CPU, 1,000 pools to 100", "", many[0] / few[0], at_most=10)
    many_edits = cost_of_edits(tenant, operator, server)
    for whose, edited, idle in (("the operator", 0, 0), ("Redis", 1, 3)):
        small, large = few_edits[edited] - few[idle], many_edits[edited] - many[idle]
        figures = f"{large:.3g}% of a core above idle, against {small:.3g}%"
        report.add(
            f"Ten edits a second cost {whose}, 1,000 to 100", figures, large / small, at_most=1
        )

    with server.away():
        pass
    began = time.perf_counter()
    until(lambda: len(server.client.acl_users()) > 1000, 60, every=0.1)
    report.add("Seconds to restore 1,000 users", "", time.perf_counter() - began, at_most=5)
    fill(tenant, operator, range(1000, 1000))

    wakings = Wakings(kube, tenant.name)
    delays = wake_one_by_one(wakings, bus, range(40))
    report.add("p95 seconds from a job to its replica", "", percentile(delays, 0.95), at_most=0.3)

    pipeline = server.client.pipeline()
    for number in range(40, 1000):
        bus.push(f"p{number}.a", "{}", client=pipeline)
    pipeline.execute()
    began = time.perf_counter()
    cpu = sum(psutil.Process(operator.process.pid).cpu_times()[:2])
    until(lambda: len(wakings.at) == 1000, 300, every=0.2)
    cpu = sum(psutil.Process(operator.process.pid).cpu_times()[:2]) - cpu
    report.add(
        "Seconds to wake the other 960",
        f"{cpu:.0f} s of its own CPU",
        max(wakings.at.values()) - began,
        at_most=20,
    )


def run(server):
    report = Report("The operator")
    with connected() as kube:
        install_crds()
        failovers(server.folder, report)
        try:
            with OperatorProcess(server.folder) as operator:
                at_scale(kube, operator, server, report)
        finally:
            report.show()
