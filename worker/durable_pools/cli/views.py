"""What `send` and `health` do and print. Each returns whether all was well."""

import json
import math
import time
from collections import Counter
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table

from durable_pools.client import Dispatcher
from durable_pools.client.broker import Broker
from durable_pools.client.send import try_step
from durable_pools.wire.durations import format_duration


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
    async with Dispatcher(**location) as dispatcher:
        groups = await dispatcher.health(*steps)
    if as_json:
        print(json.dumps([_camel(asdict(group)) for group in groups], indent=2))
    elif not groups:
        print("No queues or workers here. Check --transport, --prefix and --namespace.")
    else:
        table = Table("QUEUE", "DEPTH", "WAITING", "ACTIVE", "DELAYED", "WORKERS", "", box=None)
        for each in groups:
            counts = (each.depth, each.waiting, each.active, each.delayed, len(each.live_workers))
            starved = each.waiting and not each.live_workers
            table.add_row(each.group, *map(str, counts), "no worker" if starved else "")
        Console(markup=False, emoji=False, width=400).print(table)
    return True


def _camel(group: dict[str, Any]) -> dict[str, Any]:
    workers = [
        {"instanceId": w["instance_id"], "lastBeatAt": w["last_beat_at"], "status": w["status"]}
        for w in group.pop("live_workers")
    ]
    return {**group, "liveWorkers": workers}
