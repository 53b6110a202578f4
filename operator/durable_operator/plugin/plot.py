"""Draws what the simulator has found."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from durable_operator.plugin.errors import Refusal
from durable_operator.scaling.simulator.world import Sample, SimulationResult
from durable_pools.wire.durations import format_duration


def plot(histories: Mapping[str, Sequence[Sample]], path: Path) -> None:
    figure = Figure(figsize=(10, 5), layout="constrained")
    pods, backlog = figure.subplots(2, sharex=True)
    for label, history in histories.items():
        times, waiting, replicas = zip(*history, strict=True)
        pods.step(times, replicas, where="post", label=label, linewidth=1)
        backlog.step(times, waiting, where="post", linewidth=1)
    pods.set(ylabel="Pods asked for", ylim=(0, None))
    backlog.set(ylabel="Steps waiting", xlabel="Seconds", ylim=(0, None))
    pods.legend()
    _save(figure, path)


def plot_sweep(outcomes: Mapping[float, SimulationResult], work: float, path: Path) -> None:
    """`outcomes` are by target wait, and `work` is the pod-seconds of the steps themselves."""
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(list(outcomes), [each.pod_seconds for each in outcomes.values()], "o-", label="Cost")
    if missed := {t: each.pod_seconds for t, each in outcomes.items() if each.wait(95) > t}:
        axes.plot(list(missed), list(missed.values()), "rx", markersize=12, label="Target missed")
    axes.axhline(work, color="grey", linestyle="--", label="The steps themselves")
    axes.set(xscale="log", xlabel="targetWait", ylabel="Pod-seconds", ylim=(0, None))
    axes.set_xticks(list(outcomes), map(format_duration, outcomes))
    axes.legend()
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    try:
        with rc_context({"svg.fonttype": "none"}):
            figure.savefig(path, format=path.suffix[1:] or "png")
    except (OSError, ValueError) as error:
        raise Refusal(f"the plot cannot be saved as {path}: {error}") from None
