"""Why a step is still in its queue, as far as its pool's status tells. Pure."""

from collections.abc import Iterator, Sequence

from durable_operator.model.problems import find_condition
from durable_operator.plugin.kubectl import Json
from durable_pools.wire.limits import parse_rate
from durable_pools.wire.runs import LiveStep


def why_waiting(step: LiveStep, pool: Json) -> str:
    """Of all the causes that hold, the one that must end first."""
    status = pool.get("status", {})
    ready = find_condition(status, "Ready")
    pods = status.get("pods", ())
    starting = [each["name"] for each in pods if each["state"] == "starting"]
    if step.is_queue_paused:
        return "Its queue is paused. Resume it in the engine's dashboard, or with BullMQ."
    if pool["spec"].get("suspend"):
        return "The pool's spec.suspend is true."
    if ready.get("status") == "False" and not status.get("readyReplicas"):
        return f"The pool is not ready. {ready['reason']}: {ready['message']}"
    if limit := next(_limits_in_the_way(step, status), None):
        return limit
    if not status.get("readyReplicas"):
        if starting:
            return f"Pod {starting[0]} is starting.{_usual_start(status)}"
        return f"The pool has no pod yet. {status.get('scalingReason', '')}".strip()
    more = f" More are starting: {len(starting)}.{_usual_start(status)}" if starting else ""
    ahead = "The jobs before it go first" if step.place != 1 else "It is next for a free slot"
    busy = f"{status.get('active', 0):,} running in {status['readyReplicas']:,} pods"
    return f"{ahead}, with {busy}.{more} {status.get('scalingReason', '')}".strip()


def why_no_pool_takes(step: LiveStep, unserved: Sequence[Json]) -> str:
    """`unserved` are the broker's queues that nothing serves."""
    group = step.step.replace(":", "-")
    for queue in unserved:
        if queue["name"].partition("@")[0] == group:
            nearest = f" The nearest name is {queue['nearest']}." if "nearest" in queue else ""
            return (
                f"No pool serves it.{nearest} Add it to a pool's spec.steps, or fix the workflow."
            )
    return "No pool here serves it. Unless a worker elsewhere does, add it to a pool's spec.steps."


def _limits_in_the_way(step: LiveStep, status: Json) -> Iterator[str]:
    for limit in (each for each in status.get("limits", ()) if step.step in each["steps"]):
        name = limit["name"]
        if limit.get("paused"):
            yield f"A RetryAfter has paused the limit {name}."
        if "concurrency" in limit and limit.get("running", 0) >= limit["concurrency"]:
            yield f"The limit {name} allows {limit['concurrency']} at once, and is full."
        if "rate" in limit and limit.get("used", 0) >= parse_rate(limit["rate"])[0]:
            yield f"The limit {name} allows {limit['rate']}, and that has been used."


def _usual_start(status: Json) -> str:
    seconds = status.get("startupSeconds")
    return "" if seconds is None else f" That has lately taken {seconds:g}s."
