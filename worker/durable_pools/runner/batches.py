"""Runs the steps that start together as one call of their function.

If the call fails, the supervisor is told, and starts each half when it has a slot and permits.
"""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from types import TracebackType
from typing import Any

from durable_pools.context import BatchContext, StepContext
from durable_pools.errors import FatalError
from durable_pools.logs import current_step
from durable_pools.runner.batch_outputs import MemberOutcome, bad_outputs
from durable_pools.runner.binding import Binding
from durable_pools.runner.execution import Execution
from durable_pools.runner.failures import is_hand_over, message_of, retry_after
from durable_pools.runner.messages import Split
from durable_pools.steps import Step
from durable_pools.wire.messages import Head, Json

log = logging.getLogger(__name__)

SPLIT = b"split"  # in the place of an output, for a member that is to run again
_NO_CHECKPOINT = (
    "a batch has no checkpoint, since its members may not run together again: use `saved` and "
    "`save` of each member's own context, in ctx.steps"
)


class _Member:
    """One step in a batch."""

    call: "_Call | None" = None  # while the function is working on it
    traceback: TracebackType | None = None  # of its failure

    def __init__(self, value: Any, context: StepContext, execution: Execution) -> None:
        self.value = value
        self.context = context
        self.execution = execution
        self.outcome: asyncio.Future[MemberOutcome] = asyncio.get_running_loop().create_future()

    def end(self, outcome: MemberOutcome) -> None:
        if not self.outcome.done():
            if isinstance(outcome, BaseException):
                self.traceback = object.__getattribute__(outcome, "__traceback__")
            self.outcome.set_result(outcome)

    def cancel(self) -> None:
        """While the function works on its input, it goes on waiting, and so keeps its permits."""
        if self.call is None:
            self.end(asyncio.CancelledError())
        elif all(each.execution.cancelled for each in reversed(self.call.members)):
            self.call.cancel()


class _Call(Execution):
    """One call of the function.

    What the function says through its own `ctx` may be about any member. So that is logged, but it
    reaches the engine only if all members belong to one run.
    """

    def __init__(self, members: Sequence[_Member]) -> None:
        first = members[0].execution
        super().__init__(first.ticket, b"", first.shared)
        self.members = members
        self.context = BatchContext([member.context for member in members], self)
        self.head = Head(
            self.context.run_id, first.head.name, 0, self.context.step_id, group=first.head.group
        )
        self._is_one_run = self.context.run_id == first.head.run_id
        for member in members:
            member.call = self

    @property
    def tickets(self) -> list[int]:
        return [member.execution.ticket for member in self.members]

    @property
    def saved(self) -> Any:
        raise FatalError(_NO_CHECKPOINT, "invalid_checkpoint")

    def save(self, value: Any) -> None:
        raise FatalError(_NO_CHECKPOINT, "invalid_checkpoint")

    def record(self, event: Json) -> None:
        self.log(event)
        for member in _unfinished(self.members) if self._is_one_run else ():
            member.execution.keep(event)

    def report_progress(self, value: Any) -> None:
        for member in _unfinished(self.members) if self._is_one_run else ():
            member.execution.report_progress(value)

    def charge(self, limit: str, amount: int) -> None:
        """The amount is divided among the members, since each one's start has paid for 1 of it."""
        members = _unfinished(self.members)
        for index, member in enumerate(members):
            member.execution.charge(limit, (amount + index) // len(members))


class Batcher:
    """A batch's steps are started by one message, so they all join in one turn of the loop."""

    def __init__(self, step: Step, binding: Binding) -> None:
        self._step = step
        self._binding = binding
        self._joining: dict[int, list[_Member]] = {}  # by `Execution.batch`
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self, value: Any, context: StepContext, execution: Execution) -> bytes:
        member = _Member(self._binding.values.read_input(value), context, execution)
        execution.interruptible = member
        if execution.batch not in self._joining:
            self._joining[execution.batch] = []
            # Not in this member's context, which has its trace.
            variables = execution.shared.variables.copy()
            task = asyncio.create_task(self._run_batch(execution.batch), context=variables)
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        self._joining[execution.batch].append(member)
        if isinstance(outcome := await member.outcome, BaseException):
            # Members may share one exception, whose traceback would grow with each that raised it.
            raise BaseException.with_traceback(outcome, member.traceback)
        return outcome

    async def _run_batch(self, batch: int) -> None:
        if not (members := _unfinished(self._joining.pop(batch))):
            return
        try:
            outcomes: Sequence[MemberOutcome] = await self._outcomes(_Call(members))
        except BaseException as error:  # a fault outside the function must leave no member waiting
            outcomes = [error] * len(members)
        for member, outcome in zip(members, outcomes, strict=True):
            member.end(outcome)

    async def _outcomes(self, call: _Call) -> Sequence[MemberOutcome]:
        size = len(call.members)
        if not isinstance(result := await self._call(call), BaseException):
            return result
        is_for_all = retry_after(result) is not None or (call.draining and is_hand_over(result))
        if size == 1 or call.cancelled or is_for_all:
            return [result] * size
        log.warning("splitting a batch of %d: %s", size, message_of(result))
        call.shared.report(Split([member.execution.ticket for member in call.members]))
        return [SPLIT] * size

    async def _call(self, call: _Call) -> list[MemberOutcome] | BaseException:
        current_step.set(call)
        if self._step.timeout:
            call.deadline = time.monotonic() + self._step.timeout
        values = [member.value for member in call.members]
        try:
            outcomes: list[MemberOutcome] | None = await self._binding.run(
                values, call.context, call
            )
        except BaseException as error:  # even SystemExit is only these steps' failure
            return error
        finally:
            call.deadline = math.inf
            call.flush_prints()
            for member in call.members:
                member.call = None
        if outcomes is None:
            return bad_outputs(self._step, "nothing, since middleware swallowed its exception")
        if len(outcomes) != len(values):
            return bad_outputs(self._step, f"{len(outcomes)} outputs for {len(values)} inputs")
        return outcomes


def _unfinished(members: Sequence[_Member]) -> list[_Member]:
    return [member for member in members if not member.outcome.done()]
