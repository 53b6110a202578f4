"""`kubectl durable trace`."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from durable_operator.controllers.traffic import Reading
from durable_operator.plugin import kubectl
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import BROKERS, POOLS, Kubectl
from durable_operator.scaling.simulator.world import TraceStep

_MAX_STEPS = 1_000_000  # only the newest are printed, so that simulate can read the file


def trace(
    pool: kubectl.PoolName,
    step: Annotated[str | None, typer.Option(help="Default: the one with the most work.")] = None,
    namespace: kubectl.Namespace = None,
    context: kubectl.Context = None,
    kubeconfig: kubectl.Kubeconfig = None,
) -> None:
    """Print a pool's recent traffic, as the CSV that simulate reads."""
    cluster = Kubectl(context=context, kubeconfig=kubeconfig, namespace=namespace)
    body = cluster.get(POOLS, pool)
    request = {"action": "traffic", "namespace": body["metadata"]["namespace"], "pool": pool}
    answer = cluster.admin(cluster.get(BROKERS, body["spec"]["broker"]), request)
    readings = [Reading(*each) for each in answer["readings"]]
    work = Counter[str]()
    for each in readings:
        work[each.name] += round(1000 * each.run_time)
    name = step or next((name for name, _ in work.most_common(1)), pool)
    steps = list(steps_of([each for each in readings if each.name == name]))
    if not steps:
        others = f" It has traffic of: {', '.join(sorted(work))}." if step and work else ""
        raise Refusal(f"the leading operator has seen no step of {name} arrive and finish.{others}")

    print("arrival_s,duration_s")
    sys.stdout.writelines(f"{each.arrival:.3f},{each.duration:.4f}\n" for each in steps)
    status = body.get("status", {})
    scaling = body["spec"]["scaling"]
    limits = (pod["limit"] for pod in status.get("pods", ()) if "limit" in pod)
    concurrency = str(body["spec"].get("concurrency"))
    flags = {
        "concurrency": concurrency if concurrency.isdigit() else max(limits, default=1),
        "start-time": f"{status.get('startupSeconds', 5)}s",
        "min-replicas": scaling["minReplicas"],
        "max-replicas": scaling["maxReplicas"],
        "target-wait": scaling["targetWait"],
        "idle-timeout": scaling["idleTimeout"],
    }
    print(
        f"{len(steps):,} steps of {name}, over {steps[-1].arrival:,.0f}s. To see what each target "
        "would cost: kubectl durable simulate FILE --sweep",
        *(f"--{flag}={value}" for flag, value in flags.items()),
        file=sys.stderr,
    )


def steps_of(readings: Sequence[Reading]) -> Iterator[TraceStep]:
    """One row for each step that arrived, with the first at 0.

    A reading has only counts. Its arrivals are spread evenly over its `seconds`, and each
    step that it saw finish is given their average run time. Jobs start in order, so the nth step to
    start is paired with the nth arrival.
    """
    import numpy as np  # here, so that the other verbs start without it

    ended = sorted(
        (each.at - each.run_time / each.finished, each.finished, each.run_time / each.finished)
        for each in readings
        if each.finished
    )
    total = sum(each.arrived for each in readings)
    if not (ended and total):
        return
    _, counts, durations = np.array(ended).T
    # If other workers share the queue, fewer steps finish here than arrive. So they are paired by
    # their relative places: the arrival at 40% of the total gets the duration at 40%.
    places = (np.arange(max(total - _MAX_STEPS, 0), total) + 0.5) / total
    took = durations[np.searchsorted(counts.cumsum(), places * counts.sum())]
    times, seconds, arrived = np.array([(x.at, x.seconds, x.arrived) for x in readings]).T
    spans = np.minimum(np.diff(times, prepend=-np.inf), seconds)
    index = np.searchsorted(arrived.cumsum(), places * total)
    came = times[index] - spans[index] * (arrived.cumsum()[index] - places * total) / arrived[index]
    yield from map(TraceStep, (came - came[0]).tolist(), took.tolist())
