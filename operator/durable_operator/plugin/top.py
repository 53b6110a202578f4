"""`kubectl durable top`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from durable_operator.api.profile import MAX_STEPS, Profile, StartProfile, StepProfile
from durable_operator.plugin import kubectl
from durable_operator.plugin.kubectl import POOLS, Form, Json, Kubectl
from durable_operator.plugin.leader import LeaderCheck
from durable_operator.plugin.run import AsJson
from durable_pools.wire.durations import format_duration
from durable_pools.wire.status import SUSTAINED_SECONDS

_UNKNOWN = "-"


def top(
    pool: kubectl.PoolName,
    namespace: kubectl.Namespace = None,
    output: kubectl.Output = Form.text,
    as_json: AsJson = False,
    context: kubectl.Context = None,
    kubeconfig: kubectl.Kubeconfig = None,
) -> None:
    """Show where a pool's time goes, what its pods use, and the requests to give them."""
    cluster = Kubectl(context=context, kubeconfig=kubeconfig, namespace=namespace)
    body = cluster.get(POOLS, pool)
    summary = _summary(body)
    if stale := LeaderCheck(cluster).staleness(body):
        summary["stale"] = asdict(stale)
    if as_json or output is Form.json:
        print(json.dumps(summary, indent=2))
    else:
        Console(width=None if Console().is_terminal else 400).print(Group(*_parts(summary)))


def _summary(pool: Json) -> Json:
    status = pool.get("status", {})
    profile = {key: value for key, value in status.get("profile", {}).items() if key != "record"}
    return {
        "namespace": pool["metadata"]["namespace"],
        "name": pool["metadata"]["name"],
        "revision": status.get("revision"),
        "profile": profile or None,
    }


def _parts(pool: Json) -> Iterator[RenderableType]:
    name = (f"{pool['namespace']}/{pool['name']}", "bold")
    profile = Profile.model_validate(pool["profile"]) if pool["profile"] else None
    measured = f"  release {profile.revision}, as of {profile.as_of}" if profile else ""
    yield Text.assemble(name, measured)
    if "stale" in pool:
        yield Text(pool["stale"]["message"], "red")
    if profile is None:
        yield Text(
            "Nothing has been measured yet. Figures come within 30s of a pod starting work, if the "
            "operator and its CRDs are as new as this plugin."
        )
        return
    if pool["revision"] not in (None, profile.revision):
        yield Text(
            f"The spec is now release {pool['revision']}, which is measured once it is the stable "
            "release and a pod of it works.",
            "yellow",
        )
    if profile.older_worker:
        yield Text(
            "The image has an older worker, which reports no durations, peaks or parts of its own "
            "start. Rebuild it on the current durable-pools to see them.",
            "yellow",
        )
    yield from _steps(profile)
    if profile.start:
        yield from _start(profile.start)
    yield from _resources(profile)


def _steps(profile: Profile) -> Iterator[RenderableType]:
    if not profile.steps:
        return
    working = format_duration(profile.working_seconds)
    yield Text(f"\nSteps since {profile.steps_since}, over the {working} in which a pod worked")
    titles = "STEP", "PER SECOND", "FINISHED", "FAILED", "WAIT P95", "DURATION P95"
    yield _table(titles, map(_step_cells, profile.steps))
    if len(profile.steps) == MAX_STEPS:
        yield Text(f"  Only the {MAX_STEPS} busiest are kept.")


def _step_cells(step: StepProfile) -> Sequence[str]:
    share = f" ({100 * step.failed / step.finished:.3g}%)" if step.failed and step.finished else ""
    return (
        step.name,
        f"{step.per_second:,.0f}" if step.per_second >= 100 else f"{step.per_second:.3g}",
        f"{step.finished:,}",
        f"{step.failed:,}{share}",
        _duration(step.wait_p95_seconds),
        _duration(step.duration_p95_seconds),
    )


def _start(start: StartProfile) -> Iterator[RenderableType]:
    parts = {
        "SCHEDULING": start.scheduling_seconds,
        "IMAGE": start.image_seconds,
        "WORKER": start.worker_seconds,
        "IMPORT": start.import_seconds,
        "LIFESPAN": start.lifespan_seconds,
    }
    known = [seconds for seconds in parts.values() if seconds is not None]
    parts["TOTAL"] = sum(known) if len(known) == len(parts) else None
    which = "one pod" if start.pods == 1 else f"the mean of the newest {start.pods} pods"
    yield Text(f"\nA start: {which}. Kubernetes times the first two parts in whole seconds.")
    yield _table(list(parts), [list(map(_duration, parts.values()))])


def _resources(profile: Profile) -> Iterator[RenderableType]:
    memory = profile.memory
    cpu = profile.cpu
    mib = [memory.peak_mib, None, memory.request_mib, memory.limit_mib, memory.suggested_mib]
    millicores = [cpu.peak_millicores, cpu.sustained_millicores, cpu.request_millicores]
    millicores += [cpu.limit_millicores, cpu.suggested_millicores]
    rows = [("memory", "Mi", mib), ("cpu", "m", millicores)]
    yield Text(f"\nThe most that one pod has used since {profile.since}")
    yield _table(
        ("RESOURCE", "PEAK", f"BUSIEST {SUSTAINED_SECONDS}s", "REQUEST", "LIMIT", "SUGGESTED"),
        (
            [name, *(_UNKNOWN if amount is None else f"{amount}{unit}" for amount in amounts)]
            for name, unit, amounts in rows
        ),
    )
    yield Text(f"  {profile.suggestion}", "red" if memory.ran_out else "")
    for name, _, (*_, limit, suggested) in rows:
        if limit and suggested and suggested > limit:
            yield Text(f"  Raise the {name} limit too: a request cannot be above it.", "yellow")


def _duration(seconds: float | None) -> str:
    return _UNKNOWN if seconds is None else format_duration(seconds)


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> Padding:
    table = Table(*(Column(title, overflow="fold") for title in titles), box=None)
    for row in rows:
        table.add_row(*map(Text, row))
    return Padding(table, (0, 0, 0, 1), expand=False)
