"""`kubectl durable status`."""

import json
import time
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import typer
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from durable_operator.plugin import kubectl, rollout
from durable_operator.plugin.kubectl import POOLS, Form, Json, Kubectl

_EVERY = 2  # seconds


def status(
    pool: Annotated[str | None, typer.Argument(help="Default: every pool.")] = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date.")] = False,
    everywhere: Annotated[bool, typer.Option("--all-namespaces", "-A")] = False,
    namespace: kubectl.Namespace = None,
    output: kubectl.Output = Form.text,
    context: kubectl.Context = None,
    kubeconfig: kubectl.Kubeconfig = None,
) -> None:
    """Show a pool's queues and pods, its wait against the target, and why it has so many pods."""
    cluster, console = Kubectl(context, kubeconfig, namespace), Console()

    def read() -> list[Json]:
        if pool and not everywhere:
            return [_summary(cluster.get(POOLS, pool))]
        found = map(_summary, cluster.items(POOLS, f"--all-namespaces={everywhere}"))
        return [each for each in found if pool in (None, each["name"])]

    if watch and output is Form.text and console.is_terminal:
        with Live(_page(read()), console=console, auto_refresh=False) as live:
            while True:
                time.sleep(_EVERY)
                live.update(_page(read()), refresh=True)
    shown = None
    while True:
        if (pools := read()) != shown and output is Form.json:
            one = pool and not everywhere
            print(json.dumps(pools[0] if one else {"items": pools}, indent=2), flush=True)
        elif pools != shown:
            Console(width=None if console.is_terminal else 400).print(_page(pools))
        if not watch:
            return
        shown = pools
        time.sleep(_EVERY)


def _summary(pool: Json) -> Json:
    names = {part: pool["metadata"][part] for part in ("namespace", "name")}
    return {**names, "targetWait": pool["spec"]["scaling"]["targetWait"], **pool.get("status", {})}


def _page(pools: list[Json]) -> RenderableType:
    parts = [part for pool in pools for part in ("", *_parts(pool))]
    return Group(*parts[1:]) if parts else "No pools found."


def _parts(pool: Json) -> Iterator[RenderableType]:
    reason = pool.get("reason", "Not yet seen by the operator")
    yield Text.assemble((f"{pool['namespace']}/{pool['name']}", "bold"), f"  {reason}")
    for each in pool.get("conditions", ()):
        is_rolling = each["reason"] == pool.get("rollout", {}).get("phase") != "RolledBack"
        is_repeat = is_rolling or each["type"] == "Stalled"
        if (each["status"] == "True") != (each["type"] == "Ready") and not is_repeat:
            yield Text(f"  {each['reason']}: {each['message']}", "red")
    wait = f"95% within {pool['observedWait']}" if "observedWait" in pool else "no steps yet"
    yield Text(f"  Wait  {wait}, against a target of {pool['targetWait']}")
    yield Text(f"  Pods  {pool.get('ready', '0/0')} ready. {pool.get('scalingReason', '')}")
    yield from map(Text, _autoscaler(pool.get("autoscaler")))
    if pool.get("rollout", {}).get("phase") in ("Proving", "Judging", "Promoting"):
        yield Text("\n    ".join(["  Rollout", *rollout.describe(pool["rollout"])]))
    queues = {"QUEUE": "name", "WAITING": "waiting", "ACTIVE": "active", "DELAYED": "delayed"}
    pods = {"POD": "name", "STATE": "state", "LIMIT": "limit", "IN FLIGHT": "inFlight"}
    yield from _table(queues | {"KEY": "key"}, pool.get("queues"))
    limits = {"LIMIT": "name", "RUNNING": "running", "CONCURRENCY": "concurrency"}
    yield from _table(
        limits | {"USED": "used", "RATE": "rate", "PAUSED": "paused"}, pool.get("limits")
    )
    yield from _table(pods | {"MEMORY (MiB)": "memoryMib"}, pool.get("pods"))


def _autoscaler(report: Json | None) -> Iterator[str]:
    if not report:
        return
    yield f"  Rule  {report['rule']} {report['why']}"
    for label, period in (("Hour", report.get("lastHour")), ("Day ", report.get("lastDay"))):
        if period and period["steps"]:
            yield (
                f"  {label}  {period['onTimePercent']:g}% of {period['steps']:,} steps on time, in "
                f"{period['podHours']:g} pod-hours for {period['workHours']:g} of work, "
                f"up to {report['asOf']}"
            )


def _table(columns: dict[str, str], rows: Iterable[dict[str, Any]] | None) -> Iterator[Padding]:
    if rows:
        table = Table(*(Column(title, overflow="fold") for title in columns), box=None)
        for row in rows:
            table.add_row(*(Text(str(row.get(field, "-"))) for field in columns.values()))
        yield Padding(table, (1, 0, 0, 1), expand=False)
