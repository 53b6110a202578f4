"""`kubectl durable doctor`."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from difflib import SequenceMatcher
from typing import Annotated, Literal, NamedTuple

import typer
from rich.console import Console
from rich.text import Text

from durable_operator.api.broker import Grant
from durable_operator.api.rollout import START_ANNOTATION
from durable_operator.brokers.grants import address_of
from durable_operator.model.objects import Broker
from durable_operator.model.problems import find
from durable_operator.plugin import kubectl
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import BROKERS, POOLS, Form, Json, Kubectl, grant_in
from durable_pools.queues.layouts import layout_of
from durable_pools.queues.redis.layout import RedisLayout
from durable_pools.wire.durations import parse_duration
from durable_pools.wire.names import Address

_LEASE_LIFE = 60  # seconds, with room for this machine's clock to be out
_TO_BE_SCHEDULED = 120  # seconds
_NO_OBSTACLES = ("RolledBack", "Unschedulable")
_ALIKE = 0.8
_NO_DEFAULT_CLASS = (
    "the cluster has no default StorageClass. Mark one as the default, and the claim will take it"
)
_MARKS = {"ok": "green", "warning": "yellow", "problem": "red", "unchecked": "dim"}


class Finding(NamedTuple):
    verdict: Literal["ok", "warning", "problem", "unchecked"]
    message: str


def doctor(
    pool: kubectl.PoolName,
    start: Annotated[
        bool, typer.Option("--start", help="Start a pod if none is running, to prove the image.")
    ] = False,
    namespace: kubectl.Namespace = None,
    output: kubectl.Output = Form.text,
    context: kubectl.Context = None,
    kubeconfig: kubectl.Kubeconfig = None,
) -> None:
    """Check the whole path from the engine to a pool's pods. Exits with 1 on a problem."""
    cluster = Kubectl(context, kubeconfig, namespace)
    body = cluster.get(POOLS, pool)
    checks: dict[str, Callable[[Kubectl, Json], Iterator[Finding]]] = {
        "operator": _operator,
        "broker": _broker,
        "login": _workers_login,
        "pool": _pool,
        "queues": _misplaced_work,
    }
    findings = []
    if start:
        body, finding = _start_a_pod(cluster, body)
        findings.append(("image", finding))
    for name, check in checks.items():
        try:
            findings += [(name, each) for each in check(cluster, body)]
        except (Refusal, ValueError) as refusal:  # for want of rights, or of a usable spec
            findings.append((name, Finding("unchecked", str(refusal))))

    if output is Form.json:
        print(json.dumps([{"check": n, **each._asdict()} for n, each in findings], indent=2))
    else:
        for name, (verdict, message) in findings:
            line = Text.assemble((f"{verdict:10}", _MARKS[verdict]), f"{name:10}{message}")
            Console(soft_wrap=True).print(line)
    raise typer.Exit(any(each.verdict == "problem" for _, each in findings))


def _start_a_pod(cluster: Kubectl, pool: Json) -> tuple[Json, Finding]:
    """Returns the pool as it was while the pod ran. The request lapses if this is killed."""
    name, worker = pool["metadata"]["name"], pool["spec"]["worker"]
    if pool["spec"].get("suspend"):
        return pool, Finding("problem", "No pod can be started while spec.suspend is true.")
    seconds = parse_duration(worker["startupTimeout"]) + _TO_BE_SCHEDULED
    until = datetime.now(UTC) + timedelta(seconds=seconds)
    cluster.annotate(name, START_ANNOTATION, until.isoformat(timespec="seconds"))
    try:
        for body in cluster.follow(POOLS, name, seconds):
            status, ready = body.get("status", {}), find(body.get("status", {}), "Ready")
            if status.get("observedGeneration") != body["metadata"]["generation"]:
                continue
            if status.get("readyReplicas"):
                return body, Finding("ok", "A pod has started, and serves every name.")
            # A rollback is about another release, and a node may be on its way.
            is_hopeless = ready["status"] == "False" and ready["reason"] not in _NO_OBSTACLES
            if is_hopeless or any(pod["state"] == "stuck" for pod in status.get("pods", ())):
                return body, Finding("problem", "No pod could start work.")
        return body, Finding("problem", f"No pod had started work after {seconds:g}s.")
    finally:
        cluster.annotate(name, START_ANNOTATION, None)


def _operator(cluster: Kubectl, pool: Json) -> Iterator[Finding]:
    broker = cluster.get(BROKERS, pool["spec"]["broker"])
    spec = (cluster.lease(broker) or {}).get("spec", {})
    renewed = datetime.fromisoformat(spec.get("renewTime", "1970-01-01T00:00:00Z"))
    if (datetime.now(UTC) - renewed).total_seconds() < _LEASE_LIFE:
        yield Finding("ok", f"{spec['holderIdentity']} is leading.")
    else:
        yield Finding("problem", "None is leading, so nothing scales and every status is stale.")


def _conditions(body: Json) -> Iterator[Finding]:
    status = body.get("status", {})
    if status.get("observedGeneration") != body["metadata"]["generation"]:
        yield Finding("problem", "The operator has not acted on its latest spec.")
    for each in status.get("conditions", ()):
        text = f"{each['reason']}: {each['message']}"
        if each["type"] == "Ready" and each["status"] == "Unknown":
            yield Finding("warning", text)
        elif each["type"] == "Ready":
            yield Finding("ok" if each["status"] == "True" else "problem", text)
        elif each["type"] not in ("Safe", "Stalled") and each["status"] == "True":
            yield Finding("warning", text)
    for each in status.get("warnings", ()):
        yield Finding("warning", f"{each['reason']}: {each['message']}")


def _broker(cluster: Kubectl, pool: Json) -> Iterator[Finding]:
    broker = cluster.get(BROKERS, pool["spec"]["broker"])
    yield from _conditions(broker)
    status, url = broker.get("status", {}), broker["spec"].get("redis", {}).get("url", "")
    bundled = re.match(r"redis://durable-redis\.([a-z0-9-]+)\.svc", url)
    if bundled and find(status, "Ready").get("reason") == "BrokerUnreachable":
        yield from _unbound_volume(replace(cluster, namespace=bundled[1]))


def _unbound_volume(cluster: Kubectl) -> Iterator[Finding]:
    """Of the chart's own Redis."""
    for claim in cluster.items("persistentvolumeclaims"):
        name = claim["metadata"]["name"]
        if name == "data-durable-redis-0" and claim["status"]["phase"] == "Pending":
            wanted = claim["spec"].get("storageClassName")
            cause = f"the StorageClass {wanted} has made none" if wanted else _NO_DEFAULT_CLASS
            see = f"kubectl describe pvc {name} -n {cluster.namespace}"
            yield Finding("problem", f"Redis is waiting for a volume, since {cause}. See: {see}")


def _workers_login(cluster: Kubectl, pool: Json) -> Iterator[Finding]:
    """On PostgreSQL, where someone else has made the role and its grants."""
    broker = cluster.get(BROKERS, pool["spec"]["broker"])
    if "postgres" in broker["spec"]:
        tried = cluster.admin(broker, {"action": "login", "namespace": pool["spec"]["namespace"]})
        yield from (Finding(*each) for each in tried["findings"])


def _pool(_: Kubectl, pool: Json) -> Iterator[Finding]:
    yield from _conditions(pool)
    for pod in pool.get("status", {}).get("pods", ()):
        if pod["state"] == "stuck":
            yield Finding("problem", f"A pod is stuck. See: kubectl describe pod {pod['name']}")
        elif pod["state"] == "lost":
            yield Finding("warning", f"A pod is silent. See: kubectl describe pod {pod['name']}")


def _misplaced_work(cluster: Kubectl, pool: Json) -> Iterator[Finding]:
    spec = pool["spec"]
    broker = cluster.get(BROKERS, spec["broker"])
    grant = Grant(**grant_in(broker, spec["namespace"]) or {"name": spec["namespace"]})
    layout = layout_of(address_of(Broker.of(broker), grant, spec.get("partition")))
    scan = cluster.admin(broker, {"action": "waiting", "namespace": grant.name})
    served = {
        queue["key"]
        for other in cluster.items(POOLS, "-A")
        if other["metadata"]["uid"] != pool["metadata"]["uid"]
        for queue in other.get("status", {}).get("queues", ())
    }
    names, found = [*spec.get("steps", ()), *spec.get("workflows", ())], False
    for queue in scan["queues"]:
        # A served key is its queue and then, on Redis, the name of its list of waiting jobs.
        keys = (queue["queue"] + ending for ending in ("", "wait", "pending"))
        is_unserved = queue["waiting"] and served.isdisjoint(keys)
        if is_unserved and (differences := near_miss(layout, grant.database, names, queue)):
            found = True
            text = (
                f"{queue['waiting']} waiting at {queue['queue']}, which no pool serves. "
                f"It has {' and '.join(differences)}."
            )
            if _may_be_a_neighbours(layout.address, queue["prefix"]):
                yield Finding("warning", f"{text} It may be another team's.")
            else:
                yield Finding("problem", text)
    if not scan["complete"]:
        yield Finding("warning", "The broker holds too much, so only a part was searched.")
    elif not found:
        yield Finding("ok", "No work is waiting under a near name.")


def _may_be_a_neighbours(address: Address, prefix: str) -> bool:
    """Namespaces often share step names, so a match under another prefix may be no mistake.

    Our own engine, if wrongly set up, would use a prefix with no namespace in it, or with ours.
    """
    return prefix != address.prefix and not prefix.endswith(f"-{address.namespace}")


def near_miss(
    layout: RedisLayout, database: int | None, names: list[str], queue: Json
) -> list[str]:
    """How a queue differs from the nearest of ours. Empty if it is ours, or nothing like them."""
    address = layout.address
    name, _, partition = queue["token"].partition("@")
    ours = {token: token.partition("@") for each in names for token in layout.tokens(each)}

    def likeness(token: str) -> tuple[float, bool]:
        own_name, _, own_partition = ours[token]
        ratio = SequenceMatcher(None, own_name.lower(), name.lower()).ratio()
        return ratio, own_partition == partition

    nearest = max(ours, key=likeness)
    parts = {
        "the name": (name, ours[nearest][0]),
        "the partition": (partition, ours[nearest][2]),
        "the prefix and namespace": (queue["prefix"], address.effective_prefix),
        "the keyPrefix": (queue["key_prefix"], address.key_prefix),
        "the transport": (queue["transport"], address.transport),
        "the database": (str(queue["database"]), str(database or queue["database"])),
    }
    differences = [
        f"{what} {theirs or '(none)'} where this pool has {mine or '(none)'}"
        for what, (theirs, mine) in parts.items()
        if theirs != mine
    ]
    is_typo = likeness(nearest)[0] >= _ALIKE and len(differences) == 1
    return differences if is_typo or name == ours[nearest][0] else []
