"""`kubectl durable status`."""

import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Annotated, Any

import typer
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from durable_operator.plugin import kubectl, rollout
from durable_operator.plugin.kubectl import POOLS, Form, Json, Kubectl
from durable_operator.plugin.leader import LeaderCheck
from durable_operator.plugin.namespaces import namespace_tables

_REFRESH_SECONDS = 2


def status(
    pool: Annotated[str | None, typer.Argument(help="Default: a row for each pool.")] = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date.")] = False,
    everywhere: Annotated[bool, typer.Option("--all-namespaces", "-A")] = False,
    namespace: kubectl.Namespace = None,
    output: kubectl.Output = Form.text,
    context: kubectl.Context = None,
    kubeconfig: kubectl.Kubeconfig = None,
) -> None:
    """List the pools. For one pool, show its queues, its pods, and why it has so many."""
    cluster = Kubectl(context=context, kubeconfig=kubeconfig, namespace=namespace)
    console = Console()

    check = LeaderCheck(cluster)

    def read() -> list[Json]:
        if pool and not everywhere:
            found = [cluster.get(POOLS, pool)]
        else:
            listed = cluster.items(POOLS, f"--all-namespaces={everywhere}")
            found = [each for each in listed if pool in (None, each["metadata"]["name"])]
        stale = check.staleness(found[0]) if found else None  # one operator serves them all
        return [_summary(each) | ({"stale": asdict(stale)} if stale else {}) for each in found]

    def page(pools: list[Json]) -> RenderableType:
        if not pools:
            return "No pools found."
        return _details(pools) if pool else _overview(pools, everywhere)

    if watch and output is Form.text and console.is_terminal:
        with Live(page(read()), console=console, auto_refresh=False) as live:
            while True:
                time.sleep(_REFRESH_SECONDS)
                live.update(page(read()), refresh=True)
    shown = None
    while True:
        if (pools := read()) != shown and output is Form.json:
            one = pool and not everywhere
            print(json.dumps(pools[0] if one else {"items": pools}, indent=2), flush=True)
        elif pools != shown:
            Console(width=None if console.is_terminal else 400).print(page(pools))
        if not watch and output is Form.text and not any("stale" in each for each in pools):
            console.print(Group(*namespace_tables(cluster, pool, everywhere)), end="")
        if not watch:
            return
        shown = pools
        time.sleep(_REFRESH_SECONDS)


def _summary(pool: Json) -> Json:
    names = {part: pool["metadata"][part] for part in ("namespace", "name")}
    return {**names, "targetWait": pool["spec"]["scaling"]["targetWait"], **pool.get("status", {})}


def _overview(pools: list[Json], everywhere: bool) -> RenderableType:
    titles = "POOL", "STATUS", "PODS", "WAITING", "ACTIVE", "WAIT/TARGET", "ROLLOUT"
    table = Table(*(Column(title, overflow="fold") for title in titles), box=None, pad_edge=False)
    for pool in pools:
        name = f"{pool['namespace']}/{pool['name']}" if everywhere else pool["name"]
        style = "red" if "stale" in pool or _alarms(pool) else None
        table.add_row(*(Text(str(cell)) for cell in (name, *_cells(pool))), style=style)
    if stale := pools[0].get("stale"):
        return Group(table, "", Text(stale["message"], "red"))
    if troubled := next(filter(_alarms, pools), None):
        command = f"kubectl durable status {troubled['name']} -n {troubled['namespace']}"
        return Group(table, "", Text(f"For the cause and the fix, name a pool: {command}"))
    return table


def _cells(pool: Json) -> tuple[object, ...]:
    if "stale" in pool:  # its figures would be read as the present ones
        return "Stale", *"-----"
    return (
        pool.get("reason", "New"),
        *(pool.get(field, "-") for field in ("ready", "waiting", "active")),
        f"{pool.get('observedWait', '-')}/{pool['targetWait']}",
        pool.get("rollout", {}).get("phase", "-"),
    )


def _alarms(pool: Json) -> list[Json]:
    """The conditions that need attention."""
    phase = pool.get("rollout", {}).get("phase")
    alarms = []
    for each in pool.get("conditions", ()):
        needs_attention = (
            each["status"] != "True" if each["type"] == "Ready" else each["status"] == "True"
        )
        # A rollout in progress is shown apart, and Stalled repeats Ready.
        is_in_progress = each["reason"] == phase and phase != "RolledBack"
        if needs_attention and not is_in_progress and each["type"] != "Stalled":
            alarms.append(each)
    return alarms


def _details(pools: list[Json]) -> RenderableType:
    """With --all-namespaces, several pools may have the name."""
    return Group(*[part for pool in pools for part in ("", *_parts(pool))][1:])


def _parts(pool: Json) -> Iterator[RenderableType]:
    reason = pool.get("reason", "Not yet seen by the operator")
    stale = pool.get("stale")
    headline = f"Stale (last reported: {reason})" if stale else reason
    yield Text.assemble((f"{pool['namespace']}/{pool['name']}", "bold"), f"  {headline}")
    if stale:
        yield Text(f"  {stale['message']}", "red")
        return  # Its queues and its reasons would be read as the present ones.
    for each in _alarms(pool):
        yield Text(f"  {each['reason']}: {each['message']}", "red")
    wait = f"95% within {pool['observedWait']}" if "observedWait" in pool else "no steps yet"
    yield Text(f"  Wait  {wait}, against a target of {pool['targetWait']}")
    yield Text(f"  Pods  {pool.get('ready', '0/0')} ready. {pool.get('scalingReason', '')}")
    yield from map(Text, _autoscaler(pool.get("autoscaler")))
    if pool.get("rollout", {}).get("phase") in ("Proving", "Judging", "Promoting"):
        yield Text("\n    ".join(["  Rollout", *rollout.describe(pool["rollout"])]))
    queues = {"QUEUE": "name", "WAITING": "waiting", "ACTIVE": "active", "DELAYED": "delayed"}
    pods = {"POD": "name", "NODE": "node", "STATE": "state", "LIMIT": "limit"}
    yield from _table(queues | {"KEY": "key"}, pool.get("queues"))
    limits = {"LIMIT": "name", "RUNNING": "running", "CONCURRENCY": "concurrency"}
    yield from _table(
        limits | {"USED": "used", "RATE": "rate", "PAUSED": "paused"}, pool.get("limits")
    )
    yield from _table(
        pods | {"IN FLIGHT": "inFlight", "MEMORY (MiB)": "memoryMib"}, pool.get("pods")
    )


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
