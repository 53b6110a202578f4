"""Reads a step's type hints, as pydantic's adapters."""

import inspect
import operator
import re
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Generator,
    Iterable,
    Iterator,
)
from functools import partial, reduce
from types import GenericAlias, SimpleNamespace, UnionType
from typing import TYPE_CHECKING, Any, Union, get_args, get_origin, get_type_hints

from durable_pools.errors import StartupError
from durable_pools.runner.signature import Signature
from durable_pools.steps import Step

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_UNTYPED = (inspect.Parameter.empty, Any, "Any", object)
_STREAMS = (Iterable, Iterator, Generator, AsyncIterable, AsyncIterator, AsyncGenerator)
_ARRAY_TYPE = re.compile(r"\b(numpy|pandas|polars)\.")  # pydantic knows none of these


class Hints:
    """Made when the worker starts, by which time the types that a step names are all defined.

    `input` and `output` are None where there is no type to check. In a batch they are one item's.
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
        parameter = signature.input
        if step.batching and not parameter:
            raise StartupError(f"the batch {step.name} needs a parameter for its list of inputs")
        self.has_default = bool(
            parameter and not step.batching and parameter.default is not parameter.empty
        )
        self.is_batch = step.batching is not None
        self.default = parameter.default if parameter else None
        self.input = self._adapter(parameter.annotation, is_output=False) if parameter else None
        self.output = self._adapter(signature.return_annotation, is_output=True)

    def _adapter(self, annotation: Any, *, is_output: bool) -> "TypeAdapter[Any] | None":
        if annotation in _UNTYPED:
            return None
        from pydantic import TypeAdapter  # slow to import, and untyped steps never need it

        # One annotation at a time: the context's may be imported only for the type checker.
        holder = SimpleNamespace(__annotations__={"it": annotation})
        try:
            hint = get_type_hints(holder, self._globals, self._locals, include_extras=True)["it"]
            if is_output and _ARRAY_TYPE.search(str(hint)):
                return None
            if is_output and (get_origin(hint) or hint) in _STREAMS:  # its items are collected
                hint = GenericAlias(list, (*get_args(hint), Any)[0])
            if (hint := _item_of(hint) if self._step.batching else hint) in _UNTYPED:
                return None
            adapter: TypeAdapter[Any] = TypeAdapter(hint)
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
