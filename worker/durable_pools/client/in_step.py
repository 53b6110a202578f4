"""What a Client takes from the step that it is used in."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from uuid import UUID, uuid4, uuid5
from weakref import WeakKeyDictionary

from durable_pools.logs import RunningStep, current_step
from durable_pools.wire.names import DEFAULT

# Changing this, or what is hashed, would give a step that is rerun across an upgrade new ids.
_ID_NAMESPACE = UUID("7c1b5f0e-3a52-4d6b-9f14-8e60c2a7b5d9")

_numbers_given: WeakKeyDictionary[RunningStep, dict[UUID, set[int]]] = WeakKeyDictionary()


def steps_tenant() -> str | None:
    """The tenant of the run whose step is running, which is the partition that it was queued in."""
    step = current_step.get()
    if step is None or step.head.group is None:
        return None
    return step.head.group.partition("@")[2] or DEFAULT


@contextmanager
def new_run_id(start: bytes) -> Iterator[str]:
    """In a step, each rerun gets the same id for the same start, which is given as JSON.

    The id depends on what is started, and not on the order of the starts. So a rerun that starts
    its runs in another order, or skips some, never takes one run's id for another. Equal starts in
    one step are numbered. One that raises gives its number back, so that it can be tried again.
    """
    step = current_step.get()
    if step is None or step.head.step_id is None:
        yield str(uuid4())
        return
    given = _numbers_given.setdefault(step, {})
    text = json.dumps([step.head.step_id, json.loads(start)], sort_keys=True)
    base = uuid5(_ID_NAMESPACE, text)
    taken = given.setdefault(base, set())
    taken.add(number := next(each for each in count() if each not in taken))
    try:
        yield str(uuid5(base, str(number)))
    except BaseException:
        taken.discard(number)
        raise
