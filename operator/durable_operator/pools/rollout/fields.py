"""Finds the input fields that a new release has dropped, and that real inputs still have."""

from collections.abc import Mapping

from durable_operator.api.rollout import DroppedFields, RolloutStatus
from durable_operator.model.problems import Problem
from durable_operator.pools.outcomes import Outcomes
from durable_operator.pools.served import Served
from durable_operator.reasons import Reason
from durable_pools.wire import input_fields

_MAX_NAMED_FIELDS = 3


def dropped_fields(status: RolloutStatus, served: Served) -> list[DroppedFields]:
    """A step is left out if either release has not said what it reads, as an old image does not."""
    after = served.steps_of(status.revision)
    return [
        DroppedFields(step=name, fields=paths)
        for name, before in served.steps_of(status.previous_revision).items()
        if name in after
        and (read := after[name].input_fields) is not None
        and (paths := input_fields.dropped(before.input_fields or (), read))
    ]


def problem(status: RolloutStatus, *sides: Mapping[str, Outcomes]) -> Problem | None:
    """`sides` are the latest outcomes of the pods of either release."""
    for each in status.dropped_fields or ():
        seen = [side[each.step].dropped_fields for side in sides if each.step in side]
        if sent := [path for path in each.fields if any(path in paths for paths in seen)]:
            names = ", ".join(f"input.{path}" for path in sent[:_MAX_NAMED_FIELDS])
            return Problem(
                reason=Reason.FIELD_DROPPED,
                message=f"Real inputs of step {each.step} have {names}, which the stable release "
                "reads and the new one drops. Keep reading the old name, as with "
                "validation_alias=AliasChoices(NEW, OLD), until no caller sends it.",
            )
    return None
