"""Checks a step's input and output against its type hints."""

import inspect
import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce
from types import SimpleNamespace, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from durable_pools.errors import FatalError, StartupError
from durable_pools.runner.signature import Signature
from durable_pools.steps import Step
from durable_pools.wire.payloads import as_list, dumps, refuse_non_finite

_UNTYPED = (inspect.Parameter.empty, Any, "Any", object)


class Hints:
    """Made when the worker starts, by which time the types that a step names are all defined.

    In a batch they apply to each input and each output, so that a wrong one fails alone.
    """

    def __init__(self, step: Step, signature: Signature) -> None:
        self._step = step
        self._globals = getattr(signature.innermost, "__globals__", {})
        function = step.function.func if isinstance(step.function, partial) else step.function
        owner = getattr(function, "__self__", function)  # may have nested classes
        self._locals = {
            name: value
            for cls in reversed(type(owner).__mro__)
            for name, value in vars(cls).items()
            if isinstance(value, type)
        }
        given = signature.input
        self._default = given.default if given and not step.batching else inspect.Parameter.empty
        self._input = self._adapter("input", given.annotation) if given else None
        self._output = self._adapter("output", signature.return_annotation)

    def input(self, value: Any) -> Any:
        if value is None and self._default is not inspect.Parameter.empty:
            return self._default
        if self._input is None:
            return value
        # Through JSON, so that strict models accept dates and the like as the engine sent them.
        return self._validated("input", self._input.validate_json, dumps(value))

    def output(self, value: Any) -> Any:
        if self._output is None:
            return value
        value = value.tolist() if hasattr(type(value), "tolist") else value
        valid = self._validated("output", self._output.validate_python, value)
        try:
            refuse_non_finite(self._output.dump_python(valid))
            return self._output.dump_python(valid, mode="json", by_alias=True, fallback=as_list)
        except (ValueError, TypeError) as error:
            message = f"the output of {self._step.name} cannot be written as JSON: {error}"
            raise FatalError(message, "invalid_output") from None

    def _validated(self, side: str, validate: Callable[[Any], Any], value: Any) -> Any:
        from pydantic import ValidationError

        try:
            return validate(value)
        except ValidationError as error:
            problems = [
                {"field": ".".join(map(str, (side, *problem["loc"]))), "message": problem["msg"]}
                for problem in error.errors()[:10]
            ]
        summary = "; ".join(f"{problem['field']}: {problem['message']}" for problem in problems)
        message = f"invalid {side} for {self._step.name}: {summary}"
        raise FatalError(message, f"invalid_{side}", problems)

    def _adapter(self, side: str, annotation: Any) -> Any:
        if annotation in _UNTYPED:
            return None
        from pydantic import TypeAdapter  # slow to import, and untyped steps never need it

        # One annotation at a time: the context's may be imported only for the type checker.
        holder = SimpleNamespace(__annotations__={"it": annotation})
        try:
            hint = get_type_hints(holder, self._globals, self._locals, include_extras=True)["it"]
            if side == "output" and "numpy." in str(hint):  # pydantic knows no NumPy type
                return None
            if (hint := _item_of(hint) if self._step.batching else hint) in _UNTYPED:
                return None
            adapter = TypeAdapter(hint)
            adapter.rebuild()  # or a name that is missing inside a model would fail every step
        except Exception as error:  # a hint is an expression, and can raise anything
            cause = str(error).partition(". ")[0].partition("\n")[0]
            written = (
                annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
            )
            raise StartupError(
                f"step {self._step.name} has a type that cannot be checked, {written} ({cause}): "
                "use a type that pydantic knows, or Any"
            ) from None
        return adapter


def _item_of(hint: Any) -> Any:
    """The X of list[X]. A batch's outputs may be hinted as list[X | Exception]."""
    origin = get_origin(hint) or hint
    is_iterable = isinstance(origin, type) and issubclass(origin, Iterable)
    if hint not in _UNTYPED and not (is_iterable and not issubclass(origin, str | bytes | dict)):
        raise TypeError("a batch takes a list, and returns one")
    item = (*get_args(hint), Any)[0]
    options = get_args(item) if get_origin(item) in (Union, UnionType) else (item,)
    values = [x for x in options if not (isinstance(x, type) and issubclass(x, BaseException))]
    return reduce(operator.or_, values) if values else Any
