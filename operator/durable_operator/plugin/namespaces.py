"""What `kubectl durable status` shows of brokers: their memory, and work that nothing serves."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import BROKERS, POOLS, Json, Kubectl


def namespace_tables(
    cluster: Kubectl, pool: str | None, everywhere: bool
) -> Iterator[RenderableType]:
    """For the engine namespace of the pool that is named or, with `everywhere`, for all.

    Nothing is shown to a user who may not read brokers.
    """
    with suppress(Refusal):
        if everywhere:
            for each in cluster.items(BROKERS):
                yield from describe_broker(each["metadata"]["name"], each.get("status", {}), None)
        elif pool:
            spec = cluster.get(POOLS, pool)["spec"]
            status = cluster.get(BROKERS, spec["broker"]).get("status", {})
            yield from describe_broker(spec["broker"], status, {spec["namespace"]})


def describe_broker(name: str, status: Json, only: set[str] | None) -> Iterator[RenderableType]:
    namespaces = [x for x in status.get("namespaces", ()) if only is None or x["name"] in only]
    if not namespaces:
        return
    total = ""
    if "usedBytes" in status:
        of = f"of {_size(status['maxBytes'])}" if "maxBytes" in status else "and has no maxmemory"
        total = f"  Redis uses {_size(status['usedBytes'])} {of}"
    yield Text.assemble("\n", (f"Broker {name}", "bold"), total)
    yield _table(
        ("NAMESPACE", "DATABASE", "MEMORY", "QUOTA", "STATE"),
        [
            (
                each["name"],
                each["database"],
                _size(each["usedBytes"]) if "usedBytes" in each else "-",
                _size(each["maxBytes"]) if "maxBytes" in each else "shared",
                "over quota" if each.get("overQuota") else "ok",
            )
            for each in sorted(namespaces, key=lambda each: -each.get("usedBytes", 0))
        ],
    )
    if unserved := [
        (x["name"], x["namespace"], x["database"], x["waiting"], x.get("nearest", "-"))
        for x in status.get("unservedQueues", ())
        if only is None or x["namespace"] in only
    ]:
        yield Text("\n  No pool serves these queues:", "red")
        yield _table(("QUEUE", "NAMESPACE", "DATABASE", "WAITING", "NEAREST SERVED"), unserved)


def _size(count: float) -> str:
    for unit in ("Ki", "Mi"):
        count /= 1024
        if count < 1000:
            return f"{count:.3g}{unit}"
    return f"{count / 1024:.3g}Gi"


def _table(titles: Sequence[str], rows: Sequence[Sequence[object]]) -> Table:
    table = Table(*(Column(x, overflow="fold") for x in titles), box=None, padding=(0, 0, 0, 2))
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    return table
