"""`doctor`'s check for steps that a pool's image has, and that no pool serves."""

from collections.abc import Iterator
from typing import Literal

from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import POOLS, Json, Kubectl
from durable_pools.wire.names import DEFAULT

Verdict = Literal["ok", "warning", "unchecked"]


def unserved_steps(cluster: Kubectl, pool: Json) -> Iterator[tuple[Verdict, str]]:
    """It is only a warning, since an image may hold steps that are not yet meant to be used."""
    in_image = pool.get("status", {}).get("imageSteps")
    if in_image is None:
        yield (
            "unchecked",
            "No pod has said which steps the image has. Use --start to run one. An image that is "
            "older than 0.2.0 does not say.",
        )
        return
    scope = "no pool"
    unserved = set(in_image) - _names(pool)
    if unserved:
        try:
            pools = cluster.items(POOLS, "--all-namespaces")
        except Refusal:  # a team may read only its own pools
            pools = cluster.items(POOLS)
            scope = f"no pool in the Kubernetes namespace {pool['metadata']['namespace']}"
        unserved -= {x for each in pools if _place(each) == _place(pool) for x in _names(each)}
    if not unserved:
        yield "ok", "Each step that the image had when it last ran has a pool."
        return
    yield (
        "warning",
        f"When it last ran, the image had {', '.join(sorted(unserved))}, which {scope} serves. A "
        "run that calls such a step waits. Add each to spec.steps or spec.workflows, as "
        "`durable-pools manifest` does.",
    )


def _names(pool: Json) -> set[str]:
    return {*pool["spec"].get("steps", ()), *pool["spec"].get("workflows", ())}


def _place(pool: Json) -> tuple[str, ...]:
    """Pools that differ in this take their jobs from different queues."""
    return tuple(pool["spec"].get(part, DEFAULT) for part in ("broker", "namespace", "partition"))
