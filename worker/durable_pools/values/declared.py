"""The type that a step declares for its input or its output."""

from collections.abc import Callable
from functools import partial
from typing import Any, get_args

import msgspec
from pydantic import TypeAdapter, ValidationError
from pydantic_core.core_schema import ErrorType

from durable_pools.values.coercions import Coercions
from durable_pools.values.generators import read_ahead
from durable_pools.values.problems import InvalidValue, Unwritable, ValueProblem
from durable_pools.values.read_fields import fields_read_by
from durable_pools.values.schemas import SchemaReader
from durable_pools.values.unpacking import Unpacker
from durable_pools.values.writing import Converter
from durable_pools.wire.payloads import PayloadBounds

_encode = msgspec.json.Encoder().encode


class DeclaredType:
    """Its methods raise InvalidValue for a value that does not have the type exactly."""

    def __init__(
        self, step: str, side: str, adapter: TypeAdapter[Any], bounds: PayloadBounds
    ) -> None:
        self._step = step
        self._side = side
        self._adapter = adapter
        self._bounds = bounds
        self.reader = SchemaReader(adapter.core_schema)
        self._coercions = Coercions(self.reader.root, is_input=side == "input")
        self._converter = Converter(bounds)
        self._unpacker = Unpacker(bounds)

    def read(self, value: Any) -> Any:
        """An input, from the plain values that its JSON had."""
        try:
            # Through JSON, so that strict models accept dates and the like as the engine sent them.
            validate = partial(self._adapter.validate_json, _encode(value))
        except UnicodeEncodeError:  # half a surrogate pair, which pydantic's JSON parser refuses
            validate = partial(self._adapter.validate_python, value, strict=False)
        return self._validated(value, validate)

    def fields_read(self) -> list[str]:
        return fields_read_by(self.reader.root)

    def serialized(self, value: Any) -> Any:
        """An output, in JSON's own types. It may also raise PayloadError."""
        try:
            value = self._unpacker.unpacked(value, self.reader.root)
        except RecursionError:
            raise self._bounds.too_deep() from None
        valid = self._validated(value, partial(self._adapter.validate_python, value))
        return self._converter.serialized(self._adapter.serializer, valid)

    def _validated(self, given: Any, validate: Callable[[], Any]) -> Any:
        try:
            valid = validate()
            if self.reader.has_lazy_part:
                valid = read_ahead(valid, self._bounds)
        except ValidationError as error:
            # A misspelt key explains a missing field, so it goes first.
            problems = [*self._coercions.find(given), *map(_problem, error.errors())]
        else:
            if not (problems := self._coercions.find(given, valid)):
                return valid
        by_path: dict[object, ValueProblem] = {}
        for each in problems:
            by_path.setdefault(each.path, each)
        raise InvalidValue(self._step, self._side, [*by_path.values()], self.reader.declared_names)


def _problem(error: Any) -> ValueProblem:
    if isinstance(error["input"], Unwritable):
        return error["input"].problem.under(*error["loc"])
    # A custom error may quote the value, and so do those with a union's tag or another's text.
    is_custom = error["type"] not in get_args(ErrorType)
    may_quote = is_custom or not {"tag", "error"}.isdisjoint(error.get("ctx", ()))
    text = error["type"].replace("_", " ") if may_quote else error["msg"]
    return ValueProblem(path=error["loc"], text=text, quoting_text=error["msg"])
