"""Draws backlog and pods over time."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from durable_operator.plugin.errors import Refusal
from durable_operator.scaling.simulator.world import Sample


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
    try:
        with rc_context({"svg.fonttype": "none"}):
            figure.savefig(path, format=path.suffix[1:] or "png")
    except (OSError, ValueError) as error:
        raise Refusal(f"the plot cannot be saved as {path}: {error}") from None
