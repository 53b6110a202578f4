"""Splits what a batch's function returned into one output for each member."""

from collections.abc import Iterable, Iterator, Sequence, ValuesView
from itertools import islice
from typing import Any

from durable_pools.errors import FatalError
from durable_pools.runner.step_values import StepValues
from durable_pools.steps import Step
from durable_pools.values.arrays import may_be_reordered, rows_of
from durable_pools.values.problems import Unwritable
from durable_pools.wire.batches import MAX_BATCH_SIZE

MemberOutcome = bytes | BaseException  # a member's output as JSON, or its failure


def write_outputs(step: Step, values: StepValues, returned: Any) -> list[MemberOutcome]:
    outcomes: list[MemberOutcome] = []
    for row in islice(_rows(step, returned), MAX_BATCH_SIZE + 1):  # a generator may have no end
        is_failure = isinstance(row, BaseException) and not isinstance(row, Unwritable)
        try:
            outcomes.append(row if is_failure else values.write_output(row))
        except Exception as error:
            outcomes.append(error)
    return outcomes


def bad_outputs(step: Step, problem: str) -> FatalError:
    return FatalError(f"the batch {step.name} returned {problem}", "invalid_output")


def _rows(step: Step, returned: Any) -> Iterable[Any]:
    """Only for types whose items are known to be rows: many tables iterate over their columns."""
    kind = type(returned).__name__
    if may_be_reordered(returned):
        problem = f"a {kind} with labels, whose rows may not be in the order of the inputs"
        raise bad_outputs(step, f"{problem}: put them in that order, and call reset_index()")
    try:
        if (rows := rows_of(returned)) is not None:
            return rows
    except Unwritable as error:
        raise bad_outputs(step, f"a {kind}, and {error.problem.text}") from None
    is_text = isinstance(returned, str | bytes | bytearray)
    if is_text or not isinstance(returned, Sequence | Iterator | ValuesView):
        raise bad_outputs(step, f"a {kind}, not a list with an output for each input")
    return returned
