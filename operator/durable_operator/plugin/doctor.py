"""`kubectl durable doctor`."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime, timedelta
from difflib import SequenceMatcher
from typing import Annotated, Literal

import typer
from rich.console import Console
from rich.text import Text

from durable_operator.api.broker import Grant
from durable_operator.api.rollout import START_ANNOTATION
from durable_operator.brokers.databases import recorded_placements
from durable_operator.brokers.grants import address_of
from durable_operator.model.objects import DurableBroker
from durable_operator.model.problems import find_condition
from durable_operator.plugin import kubectl
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import BROKERS, POOLS, Form, Json, Kubectl, grant_in
from durable_operator.plugin.leader import LeaderCheck, Stale
from durable_operator.plugin.unserved import unserved_steps
from durable_operator.reasons import Reason
from durable_pools.queues.layout import Layout
from durable_pools.queues.layouts import layout_of
from durable_pools.wire.durations import parse_duration
from durable_pools.wire.names import DEFAULT, Address

_SCHEDULING_SECONDS = 120  # allowed for a pod to get a node
# A rollback is about another release, and a node may be on its way.
_POD_MAY_STILL_START = (Reason.ROLLED_BACK, Reason.UNSCHEDULABLE)
_TYPO_SIMILARITY = 0.8
_NO_DEFAULT_CLASS = (
    "the cluster has no default StorageClass. Mark one as the default, and the claim will take it"
)
_MARKS = {"ok": "green", "warning": "yellow", "problem": "red", "unchecked": "dim"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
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
    cluster = Kubectl(context=context, kubeconfig=kubeconfig, namespace=namespace)
    body = cluster.get(POOLS, pool)
    checks: dict[str, Callable[[Kubectl, Json], Iterator[Finding]]] = {
        "operator": _operator,
        "broker": _broker,
        "login": _workers_login,
        "pool": _pool,
        "steps": _unserved_steps,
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
            findings.append((name, Finding(verdict="unchecked", message=str(refusal))))

    if output is Form.json:
        print(json.dumps([{"check": n, **asdict(each)} for n, each in findings], indent=2))
    else:
        for name, each in findings:
            mark = f"{each.verdict:10}", _MARKS[each.verdict]
            line = Text.assemble(mark, f"{name:10}{each.message}")
            Console(soft_wrap=True).print(line)
    raise typer.Exit(any(each.verdict == "problem" for _, each in findings))


def _start_a_pod(cluster: Kubectl, pool: Json) -> tuple[Json, Finding]:
    """Returns the pool as it was while the pod ran. The request expires if this is killed."""
    name = pool["metadata"]["name"]
    worker = pool["spec"]["worker"]
    if pool["spec"].get("suspend"):
        return pool, Finding(
            verdict="problem", message="No pod can be started while spec.suspend is true."
        )
    seconds = parse_duration(worker["startupTimeout"]) + _SCHEDULING_SECONDS
    until = datetime.now(UTC) + timedelta(seconds=seconds)
    cluster.annotate(name, START_ANNOTATION, until.isoformat(timespec="seconds"))
    try:
        for body in cluster.follow(POOLS, name, seconds):
            status = body.get("status", {})
            ready = find_condition(status, "Ready")
            if status.get("observedGeneration") != body["metadata"]["generation"]:
                continue
            if status.get("readyReplicas"):
                return body, Finding(
                    verdict="ok", message="A pod has started, and serves every name."
                )
            is_hopeless = ready["status"] == "False" and ready["reason"] not in _POD_MAY_STILL_START
            if is_hopeless or any(pod["state"] == "stuck" for pod in status.get("pods", ())):
                return body, Finding(verdict="problem", message="No pod could start work.")
        return body, Finding(
            verdict="problem", message=f"No pod had started work after {seconds:g}s."
        )
    finally:
        cluster.annotate(name, START_ANNOTATION, None)


def _operator(cluster: Kubectl, pool: Json) -> Iterator[Finding]:
    leader = LeaderCheck(cluster).leader(pool)
    if isinstance(leader, Stale):
        yield Finding(verdict="problem", message=leader.message)
    else:
        yield Finding(verdict="ok", message=f"{leader} is leading.")


def _conditions(body: Json) -> Iterator[Finding]:
    status = body.get("status", {})
    if status.get("observedGeneration") != body["metadata"]["generation"]:
        yield Finding(verdict="problem", message="The operator has not acted on its latest spec.")
    for each in status.get("conditions", ()):
        text = f"{each['reason']}: {each['message']}"
        if each["type"] == "Ready" and each["status"] == "Unknown":
            yield Finding(verdict="warning", message=text)
        elif each["type"] == "Ready":
            yield Finding(verdict="ok" if each["status"] == "True" else "problem", message=text)
        elif each["type"] == "OverQuota" and body["metadata"].get("namespace"):
            yield Finding(verdict="problem", message=text)  # a broker's may be another team's
        elif each["type"] not in ("Safe", "Stalled") and each["status"] == "True":
            yield Finding(verdict="warning", message=text)
    for each in status.get("warnings", ()):
        yield Finding(verdict="warning", message=f"{each['reason']}: {each['message']}")


def _broker(cluster: Kubectl, pool: Json) -> Iterator[Finding]:
    broker = cluster.get(BROKERS, pool["spec"]["broker"])
    yield from _conditions(broker)
    status = broker.get("status", {})
    url = broker["spec"].get("redis", {}).get("url", "")
    bundled = re.match(r"redis://durable-redis\.([a-z0-9-]+)\.svc", url)
    if bundled and find_condition(status, "Ready").get("reason") == Reason.BROKER_UNREACHABLE:
        yield from _unbound_volume(replace(cluster, namespace=bundled[1]))


def _unbound_volume(cluster: Kubectl) -> Iterator[Finding]:
    """Finds whether the chart's own Redis is waiting for its volume."""
    for claim in cluster.items("persistentvolumeclaims"):
        name = claim["metadata"]["name"]
        if name == "data-durable-redis-0" and claim["status"]["phase"] == "Pending":
            wanted = claim["spec"].get("storageClassName")
            cause = f"the StorageClass {wanted} has made none" if wanted else _NO_DEFAULT_CLASS
            see = f"kubectl describe pvc {name} -n {cluster.namespace}"
            yield Finding(
                verdict="problem",
                message=f"Redis is waiting for a volume, since {cause}. See: {see}",
            )


def _workers_login(cluster: Kubectl, pool: Json) -> Iterator[Finding]:
    """Tries the workers' login on PostgreSQL, where the operator does not make the role."""
    broker = cluster.get(BROKERS, pool["spec"]["broker"])
    if "postgres" in broker["spec"]:
        tried = cluster.admin(broker, {"action": "login", "namespace": pool["spec"]["namespace"]})
        yield from (Finding(verdict=verdict, message=text) for verdict, text in tried["findings"])


def _pool(_: Kubectl, pool: Json) -> Iterator[Finding]:
    yield from _conditions(pool)
    for pod in pool.get("status", {}).get("pods", ()):
        if pod["state"] == "stuck":
            yield Finding(
                verdict="problem",
                message=f"A pod is stuck. See: kubectl describe pod {pod['name']}",
            )


def _unserved_steps(cluster: Kubectl, pool: Json) -> Iterator[Finding]:
    return (
        Finding(verdict=verdict, message=text) for verdict, text in unserved_steps(cluster, pool)
    )


def _misplaced_work(cluster: Kubectl, pool: Json) -> Iterator[Finding]:
    spec = pool["spec"]
    broker = cluster.get(BROKERS, spec["broker"])
    grant = Grant(**grant_in(broker, spec["namespace"]) or {"name": spec["namespace"]})
    layout = layout_of(address_of(DurableBroker.of(broker), grant, spec.get("partition")))
    scan = cluster.admin(broker, {"action": "waiting", "namespace": grant.name})
    placement = recorded_placements(DurableBroker.of(broker)).get(grant.name)
    database = placement.database if placement else grant.database
    served = {
        queue["key"]
        for other in cluster.items(POOLS, "-A")
        if other["metadata"]["uid"] != pool["metadata"]["uid"]
        for queue in other.get("status", {}).get("queues", ())
    }
    names = [*spec.get("steps", ()), *spec.get("workflows", ())]
    unservable = list(unservable_work(layout, names, scan))
    yield from unservable
    found = bool(unservable)
    for queue in scan["queues"]:
        # On Redis, a pool's status has the key of a queue's waiting jobs, which has a suffix.
        keys = (queue["queue"] + ending for ending in ("", "wait", "pending"))
        is_unserved = queue["waiting"] and served.isdisjoint(keys)
        if is_unserved and (differences := near_miss(layout, database, names, queue)):
            found = True
            text = (
                f"{queue['waiting']} waiting at {queue['queue']}, which no pool serves. "
                f"It has {' and '.join(differences)}."
            )
            if _may_be_a_neighbours(layout.address, queue["prefix"]):
                yield Finding(verdict="warning", message=f"{text} It may be another team's.")
            else:
                yield Finding(verdict="problem", message=text)
    if not scan["complete"]:
        yield Finding(
            verdict="warning", message="The broker holds too much, so only a part was searched."
        )
    elif not found:
        yield Finding(verdict="ok", message="No work is waiting under a near name.")


def unservable_work(layout: Layout, names: list[str], scan: Json) -> Iterator[Finding]:
    """Work that an option of the engine has put out of any pool's reach."""
    groups = {group for name in names for group in layout.groups(name)}
    partitions = {group.partition("@")[2] or DEFAULT for group in groups}
    for queue in scan["grouped"]:
        is_ours = queue["prefix"] == layout.address.effective_prefix
        if is_ours and queue["partition"] in partitions and queue["waiting"]:
            yield Finding(
                verdict="problem",
                message=f"{queue['waiting']} waiting at {queue['queue']}, which no pool can serve. "
                "The engine groups its task queues: remove `taskQueues: 'grouped'` from its "
                "transport.",
            )
    if sealed := sorted(groups.intersection(scan["sealed"])):
        yield Finding(
            verdict="problem",
            message=f"The engine seals the tasks of {', '.join(sealed)}, so each one fails. Set "
            "`messages: { seal: false }` in its config/durable.ts, or on AdonisJS 1.2.0 "
            "`messages: { insecure: true }`.",
        )


def _may_be_a_neighbours(address: Address, prefix: str) -> bool:
    """Namespaces often share step names, so a match under another prefix may be no mistake.

    If this pool's own engine were wrongly set up, its prefix would have no namespace in it, or
    would have this pool's. Any other prefix probably belongs to another engine.
    """
    return prefix != address.prefix and not prefix.endswith(f"-{address.namespace}")


def near_miss(layout: Layout, database: int | None, names: list[str], queue: Json) -> list[str]:
    """How a queue differs from the nearest of ours. Empty if it is ours, or nothing like them."""
    address = layout.address
    name, _, partition = queue["group"].partition("@")
    ours = {group: group.partition("@") for each in names for group in layout.groups(each)}

    def similarity(group: str) -> tuple[float, bool]:
        own_name, _, own_partition = ours[group]
        ratio = SequenceMatcher(None, own_name.lower(), name.lower()).ratio()
        return ratio, own_partition == partition

    nearest = max(ours, key=similarity)
    parts = {
        "the name": (name, ours[nearest][0]),
        "the partition": (partition, ours[nearest][2]),
        "the prefix and namespace": (queue["prefix"], address.effective_prefix),
        "the keyPrefix": (queue["key_prefix"], address.key_prefix),
        "the transport": (queue["transport"], address.transport),
        "the database": (
            str(queue["database"]),
            str(queue["database"] if database is None else database),
        ),
    }
    differences = [
        f"{what} {theirs or '(none)'} where this pool has {mine or '(none)'}"
        for what, (theirs, mine) in parts.items()
        if theirs != mine
    ]
    is_typo = similarity(nearest)[0] >= _TYPO_SIMILARITY and len(differences) == 1
    return differences if is_typo or name == ours[nearest][0] else []
