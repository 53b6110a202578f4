"""What `send` and `health` do and print. Each returns whether all was well."""

import asyncio
import json
import math
import os
import time
from collections import Counter
from contextlib import aclosing, closing
from dataclasses import asdict
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table

from durable_pools.client.broker import Broker
from durable_pools.client.health import GroupHealth, depths
from durable_pools.client.health import health as full_health
from durable_pools.client.send import try_step
from durable_pools.queues.errors import AclDenied
from durable_pools.settings import SETTINGS
from durable_pools.wire.durations import format_duration

_PROBE_SECONDS = 5


async def send(
    location: dict[str, Any], step: str, value: Any, count: int, patience: float
) -> bool:
    broker, began = Broker(location["redis_url"], location), time.monotonic()
    times, errors = [], Counter[str]()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    progress = Progress(*columns, console=Console(stderr=True), disable=count == 1)
    try:
        with progress:
            bar = progress.add_task("Results", total=count)
            async with aclosing(try_step(broker, step, value, count, patience)) as results:
                async for result, seconds in results:
                    progress.advance(bar)
                    times.append(seconds)
                    if result.status == "failed":
                        errors[str((result.error or {}).get("message"))] += 1
    finally:
        await broker.close()

    if count == 1:
        shown = {"error": result.error} if errors else {"output": result.output}
        print(json.dumps({"status": result.status, **shown}, indent=2, ensure_ascii=False))
        return not errors
    times.sort()
    pace = count / (time.monotonic() - began)
    print(f"{count - errors.total()} completed, {errors.total()} failed, {pace:,.1f} a second")
    shares = {"p50": 0.5, "p95": 0.95, "p99": 0.99, "max": 1}
    figures = (f"{n} {format_duration(times[math.ceil(s * count) - 1])}" for n, s in shares.items())
    print("From queuing to result:", ", ".join(figures))
    for message, failures in errors.most_common(5):
        print(f"{failures} failed with: {message}")
    return not errors


async def health(location: dict[str, Any], steps: list[str], as_json: bool) -> bool:
    groups, has_workers = await _read_health(Broker(location["redis_url"], location), steps)
    if as_json:
        print(json.dumps([_camel(asdict(group), has_workers) for group in groups], indent=2))
        return True
    if groups:
        Console(markup=False, emoji=False, width=400).print(_table(groups, has_workers))
    else:
        print("No queues or workers here. Check --transport, --prefix and --namespace.")
    is_well = True
    if port := _pods_port():
        problem = await asyncio.to_thread(_why_not_ready, port)
        is_well = problem is None
        print(f"\nThis pod's worker is {'ready' if is_well else f'not ready: {problem}'}.")
    if not has_workers:
        print("This login may not list workers. For a pool's pods: kubectl durable status POOL")
    return is_well


async def _read_health(broker: Broker, steps: list[str]) -> tuple[list[GroupHealth], bool]:
    """The queues, and whether their workers could be listed."""
    inspector = broker.backend.inspector()
    try:
        return await full_health(inspector, broker.layout, steps), True
    except AclDenied as error:
        if not (names := steps or _served_names()):
            raise AclDenied(f"{error}. Name the steps to show, or use an engine's login") from None
        return await depths(inspector, broker.layout, names), False
    finally:
        await inspector.close()
        await broker.close()


def _served_names() -> list[str]:
    """The steps and workflows of the pool whose pod this is."""
    settings = SETTINGS["steps"], SETTINGS["workflows"]
    return [name for each in settings for name in each.kind.parse(os.getenv(each.variable, ""))]


def _pods_port() -> int | None:
    """The port of this pod's probes. None outside a pool's pod."""
    port = os.getenv(SETTINGS["http_port"].variable)
    return int(port) if port and os.getenv("DURABLE_POD_NAME") else None


def _why_not_ready(port: int) -> str | None:
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=_PROBE_SECONDS)) as connection:
            connection.request("GET", "/readyz")
            reply = connection.getresponse()
            return None if reply.status == HTTPStatus.OK else reply.read().decode().strip()
    except (OSError, HTTPException) as error:
        return f"it does not answer on port {port} ({error})"


def _table(groups: list[GroupHealth], has_workers: bool) -> Table:
    table = Table("QUEUE", "DEPTH", "WAITING", "ACTIVE", "DELAYED", "WORKERS", "", box=None)
    for each in groups:
        counts = each.depth, each.waiting, each.active, each.delayed
        workers = len(each.live_workers) if has_workers else "-"
        is_starved = each.waiting and workers == 0
        table.add_row(each.group, *map(str, (*counts, workers)), "no worker" if is_starved else "")
    return table


def _camel(group: dict[str, Any], has_workers: bool) -> dict[str, Any]:
    workers = [
        {"instanceId": w["instance_id"], "lastBeatAt": w["last_beat_at"], "status": w["status"]}
        for w in group.pop("live_workers")
    ]
    return {**group, "liveWorkers": workers if has_workers else None}
