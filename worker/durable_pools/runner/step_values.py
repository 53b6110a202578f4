"""Reads a step's input and writes its output: exactly, or the step fails and names the path."""

from collections.abc import AsyncIterator
from typing import Any

from durable_pools.errors import FatalError
from durable_pools.runner.hints import Hints
from durable_pools.values.generators import SizeCheck
from durable_pools.values.problems import InvalidValue, Unwritable
from durable_pools.values.writing import encode
from durable_pools.wire.input_fields import WHOLE_INPUT
from durable_pools.wire.messages import ABSENT
from durable_pools.wire.payloads import PayloadBounds, PayloadError


class StepValues:
    def __init__(self, step: str, hints: Hints | None, bounds: PayloadBounds) -> None:
        self._step = step
        self._hints = hints
        self._bounds = bounds
        self._input = self._output = None
        if hints and (hints.input or hints.output):
            from durable_pools.values.declared import DeclaredType  # slow to import

            self._input = hints.input and DeclaredType(step, "input", hints.input, bounds)
            self._output = hints.output and DeclaredType(step, "output", hints.output, bounds)

    def read_input(self, value: Any) -> Any:
        """`value` is as JSON gave it, or ABSENT. The parameter's default is not for a null."""
        if value is ABSENT:
            if self._hints and self._hints.has_default:
                return self._hints.default
            value = None
        return self._input.read(value) if self._input else value

    def input_fields(self) -> list[str]:
        return self._input.fields_read() if self._input else [WHOLE_INPUT]

    def write_output(self, value: Any) -> bytes:
        """What user code raises on the way, as a generator may, is passed on unchanged."""
        try:
            return encode(self._output.serialized(value) if self._output else value, self._bounds)
        except PayloadError as error:
            raise self._refusal(error) from error.__cause__

    async def collect(self, items: AsyncIterator[Any]) -> list[Any]:
        """The output of a step that is an async generator."""
        from durable_pools.values.schemas import options_under  # slow to import
        from durable_pools.values.unpacking import Unpacker

        options = self._output.reader.root if self._output else ()
        if not (self._hints and self._hints.is_batch):  # a batch's type is one item's already
            options = options_under(options, 0)
        check = SizeCheck(self._bounds)
        unpacker = Unpacker(self._bounds)
        try:
            return [check.passed(unpacker.yielded(item, options)) async for item in items]
        except PayloadError as error:
            raise self._refusal(error) from error.__cause__

    def _refusal(self, error: PayloadError) -> FatalError:
        if isinstance(error, Unwritable):
            declared = self._output.reader.declared_names if self._output else ()
            return InvalidValue(self._step, "output", [error.problem], declared)
        return FatalError(f"the output of {self._step} {error}", "invalid_output")
