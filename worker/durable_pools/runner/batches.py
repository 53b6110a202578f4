"""Runs the steps that start together as one batch, and splits a batch that fails."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

from durable_pools.context import BatchContext, StepContext
from durable_pools.errors import FatalError
from durable_pools.logs import current_step
from durable_pools.runner.binding import Binding
from durable_pools.runner.execution import Execution
from durable_pools.runner.failures import message_of, retry_after
from durable_pools.runner.messages import Restarted
from durable_pools.steps import Step
from durable_pools.wire.messages import Json

log = logging.getLogger(__name__)


class _Member:
    """One input of a batch. Its outcome is an output, or an exception."""

    call: "_Call | None" = None  # while the function is working on it

    def __init__(self, value: Any, context: StepContext, execution: Execution) -> None:
        self.value = value
        self.context = context
        self.execution = execution
        self.outcome: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    def end(self, outcome: Any) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)

    def cancel(self) -> None:
        """The last to be cancelled waits for the function, which is still using the slot."""
        if self.call and all(each.execution.cancelled for each in self.call.members):
            self.call.cancel()
        else:
            self.end(asyncio.CancelledError())


class _Call(Execution):
    """One call of the function, which reports through its members."""

    def __init__(self, members: Sequence[_Member]) -> None:
        first = members[0].execution
        super().__init__(first.ticket, first.host)
        self.head, self.members = first.head, members
        for member in members:
            member.call = self

    def record(self, event: Json) -> None:
        self.log(event)
        for member in _unfinished(self.members):
            member.execution.keep(event)

    def report_progress(self, value: Any) -> None:
        for member in _unfinished(self.members):
            member.execution.report_progress(value)

    def charge(self, limit: str, amount: int) -> None:
        """Shared out, since each member's start has already paid for 1 of it."""
        members = _unfinished(self.members)
        for index, member in enumerate(members):
            member.execution.charge(limit, (amount + index) // len(members))


class Batcher:
    """A batch's steps are started by one message, so they all join in one turn of the loop."""

    def __init__(self, step: Step, binding: Binding, max_size: int) -> None:
        self._step = step
        self._binding = binding
        self._max_size = max_size
        self._joining: list[_Member] = []
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self, value: Any, context: StepContext, execution: Execution) -> Any:
        execution.interruptible = member = _Member(
            self._binding.hints.input(value), context, execution
        )
        if not 0 < len(self._joining) < self._max_size:
            self._joining = []
            self._tasks.add(task := asyncio.create_task(self._run_batch(self._joining)))
            task.add_done_callback(self._tasks.discard)
        self._joining.append(member)
        if isinstance(outcome := await member.outcome, BaseException):
            raise outcome
        return self._binding.hints.output(outcome)

    async def _run_batch(self, batch: list[_Member]) -> None:
        if self._joining is batch:
            self._joining = []
        parts = [batch]
        while parts:
            if not (members := _unfinished(parts.pop())):
                continue
            if len(members) < len(batch) and self._step.timeout:  # each call gets the whole of it
                tickets = [each.execution.ticket for each in _unfinished(batch)]
                members[0].execution.host.report(Restarted(tickets))
            call = _Call(members)
            try:
                outcomes = await self._call(call)
            except BaseException as error:  # even SystemExit is only these steps' failure
                if len(members) > 1 and not call.cancelled and retry_after(error) is None:
                    log.warning("splitting a batch of %d: %s", len(members), message_of(error))
                    parts += (members[len(members) // 2 :], members[: len(members) // 2])
                    continue
                outcomes = [error] * len(members)
            finally:
                call.flush_prints()
                for member in members:
                    member.call = None
            for member, outcome in zip(members, outcomes, strict=True):
                member.end(outcome)

    async def _call(self, call: _Call) -> list[Any]:
        current_step.set(call)
        if self._step.timeout:
            call.deadline = time.monotonic() + self._step.timeout
        values, contexts = [x.value for x in call.members], [x.context for x in call.members]
        outputs = await self._binding.run(values, BatchContext(contexts, call), call)
        if isinstance(outputs, str | bytes | Mapping | set) or not hasattr(outputs, "__len__"):
            problem = f"a {type(outputs).__name__}, not a list with an output for each input"
        elif len(outputs) != len(values):
            problem = f"{len(outputs)} outputs for {len(values)} inputs"
        else:
            return list(outputs)
        raise FatalError(f"the batch {self._step.name} returned {problem}", "invalid_output")


def _unfinished(members: Sequence[_Member]) -> list[_Member]:
    return [member for member in members if not member.outcome.done()]
