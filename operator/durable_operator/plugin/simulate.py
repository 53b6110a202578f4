"""`kubectl durable simulate`."""

import json
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Column, Table

from durable_operator.api.scaling import AUTO
from durable_operator.plugin.errors import Refusal
from durable_operator.scaling.simulator.keda import Keda, Tuning
from durable_operator.scaling.simulator.world import Setup, SimulationResult, TraceStep, World
from durable_pools.wire.durations import format_duration, parse_duration

MAX_DAYS = 8
_OURS = "Durable Pools"
_KEDA = "KEDA + HPA on defaults (a model)"
_SWEEP_FACTORS = (0.2, 0.5, 1, 2, 3, 6, 12, 30)  # times --target-wait
_PERCENTILES = {"p50": 50, "p95": 95, "p99": 99, "max": 100}


def _seconds(text: str, flag: str | None = None) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None


def _duration(default: str, meaning: str) -> Any:
    return typer.Option(
        default_factory=lambda: default,
        show_default=default,
        parser=lambda text: _seconds(text),
        metavar="DURATION",
        help=meaning,
    )


def simulate(
    trace: Annotated[Path, typer.Argument(help="A CSV file of arrival_s,duration_s rows.")],
    *,
    concurrency: Annotated[int, typer.Option(min=1, help="Steps at once in each pod.")] = 1,
    start_time: Annotated[float, _duration("5s", "How long a new pod takes to start work.")],
    min_replicas: Annotated[int, typer.Option(min=0, max=10_000)] = 0,
    max_replicas: Annotated[int, typer.Option(min=1, max=10_000)] = 10,
    target_wait: Annotated[float, _duration("10s", "95% of steps should start within this.")],
    idle_timeout: Annotated[
        str,
        typer.Option(
            metavar="DURATION", help="The last pod goes after this long without work, or auto."
        ),
    ] = "60s",
    sweep: Annotated[bool, typer.Option("--sweep", help="Try other target waits too.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    plot: Annotated[Path | None, typer.Option(help="Draw it to a .svg, .png or .pdf.")] = None,
) -> None:
    """Replay a trace through the autoscaler, to choose settings. It needs no cluster."""
    if min_replicas > max_replicas:
        raise Refusal(f"--min-replicas is {min_replicas}, above --max-replicas of {max_replicas}.")
    if not target_wait:
        raise Refusal("--target-wait must be more than 0s.")
    from durable_operator.plugin.trace_file import read_trace  # which needs the operator extra

    steps = read_trace(trace)
    setup = Setup(
        concurrency=concurrency,
        start_time=start_time,
        max_replicas=max_replicas,
        min_replicas=min_replicas,
    )
    idle = None if idle_timeout == AUTO else _seconds(idle_timeout, "--idle-timeout")
    work = _work(steps, setup, idle or 0)
    if sweep:
        _sweep(steps, setup, target_wait, idle, work, as_json, plot)
        return
    with Console(stderr=True).status(f"Replaying {len(steps):,} steps"):
        ours = _replay(steps, setup, target_wait, idle)
        keda = World(steps, setup).run(Keda(Tuning()), winds_down=idle is not None)

    if as_json:
        given = {"steps": len(steps), "workPodSeconds": round(work, 1)}
        print(json.dumps({**_figures(ours), **given, "kedaModel": _figures(keda)}, indent=2))
    else:
        _show({_OURS: ours, _KEDA: keda})
        verdict = "met" if ours.wait(95) <= target_wait else "missed"
        print(f"The target of {format_duration(target_wait)} is {verdict}.", end=" ")
        print(f"The {len(steps):,} steps themselves take {work:,.0f} pod-seconds.")
    if plot:
        from durable_operator.plugin import plot as drawing

        drawing.plot({_OURS: ours.history, _KEDA: keda.history}, plot)


def _replay(
    steps: Sequence[TraceStep], setup: Setup, target_wait: float, idle_timeout: float | None
) -> SimulationResult:
    # It needs NumPy, which would slow the start of every other verb.
    from durable_operator.scaling.simulator.ours import replay

    return replay(steps, setup, target_wait, idle_timeout)


def _sweep(
    steps: Sequence[TraceStep],
    setup: Setup,
    target: float,
    idle: float | None,
    work: float,
    as_json: bool,
    plot: Path | None,
) -> None:
    targets = [round(target * multiple, 9) for multiple in _SWEEP_FACTORS]
    working = Console(stderr=True).status(f"Replaying {len(steps):,} steps {len(targets)} times")
    with ProcessPoolExecutor() as processes:
        results = processes.map(partial(_replay, steps, setup, idle_timeout=idle), targets)
        with working:
            outcomes = dict(zip(targets, results, strict=True))
    if as_json:
        rows = [
            {"targetWaitSeconds": wait, "met": each.wait(95) <= wait, **_figures(each)}
            for wait, each in outcomes.items()
        ]
        given = {"steps": len(steps), "workPodSeconds": round(work, 1)}
        print(json.dumps({**given, "sweep": rows}, indent=2))
    else:
        titles = "targetWait", "Wait, p95", "Met", "Most pods", "Pod-seconds"
        table = Table(*(Column(title, justify="right") for title in titles), "", box=None)
        highest_cost = max(each.pod_seconds for each in outcomes.values()) or 1
        for wait, each in outcomes.items():
            waits = format_duration(wait), format_duration(each.wait(95))
            costs = str(_figures(each)["peakReplicas"]), f"{each.pod_seconds:,.0f}"
            bar = "#" * round(20 * each.pod_seconds / highest_cost)
            table.add_row(*waits, "yes" if each.wait(95) <= wait else "no", *costs, bar)
        Console().print(table)
        print(f"The {len(steps):,} steps themselves take {work:,.0f} pod-seconds.")
    if plot:
        from durable_operator.plugin import plot as drawing

        drawing.plot_sweep(outcomes, work, plot)


def _work(steps: Sequence[TraceStep], setup: Setup, idle_timeout: float) -> float:
    work = sum(step.duration for step in steps) / setup.concurrency
    last = max(step.arrival + step.duration for step in steps)
    days = (max(last, work / setup.max_replicas) + setup.start_time + idle_timeout) / 86_400
    if days > MAX_DAYS:
        raise Refusal(
            f"the trace would last {days:,.1f} days, and the most is {MAX_DAYS}. "
            "Check that the trace is in seconds, or replay a part of it."
        )
    return work


def _figures(outcome: SimulationResult) -> dict[str, float]:
    waits = {f"{name}WaitSeconds": round(outcome.wait(p), 3) for name, p in _PERCENTILES.items()}
    return {
        **waits,
        "podSeconds": round(outcome.pod_seconds, 1),
        "peakReplicas": max(sample.replicas for sample in outcome.history),
        "replicaChanges": outcome.changes,
    }


def _show(outcomes: dict[str, SimulationResult]) -> None:
    table = Table("", *(Column(name, justify="right") for name in outcomes), box=None)
    for name, percentile in _PERCENTILES.items():
        waits = (format_duration(each.wait(percentile)) for each in outcomes.values())
        table.add_row(f"Wait, {name}", *waits)
    figures = [_figures(each) for each in outcomes.values()]
    labels = {"podSeconds": "Pod-seconds", "peakReplicas": "Most pods", "replicaChanges": "Changes"}
    for key, label in labels.items():
        table.add_row(label, *(f"{each[key]:,.0f}" for each in figures))
    Console().print(table)
