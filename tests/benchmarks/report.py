"""Prints each measure beside its goal."""

import math

from rich.console import Console
from rich.table import Table


def percentile(values, share):
    return sorted(values)[math.ceil(share * len(values)) - 1]


class Report:
    def __init__(self, title):
        self._table = Table("Measure", "Figures", "Result", "Goal", "", title=title)

    def add(self, measure, figures, result, *, at_least=None, at_most=None):
        met = result >= at_least if at_most is None else result <= at_most
        goal = f"≥ {at_least:g}" if at_most is None else f"≤ {at_most:g}"
        verdict = "[green]met" if met else "[red]MISSED"
        self._table.add_row(measure, figures, f"{result:.3g}", goal, verdict)

    def show(self):
        Console(width=140).print(self._table)
