"""Which of a step's parameters gets its input, and which its context."""

import inspect
from collections.abc import Callable
from functools import partial
from inspect import Parameter
from typing import Any

from durable_pools.errors import StartupError

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Signature:
    """The context goes to the parameter that is named `ctx` or typed as a context.

    A function with no such parameter gets it as its second one, unless it has a decorator. A
    decorator may supply that parameter itself, and `functools.wraps` hides whether it does.
    """

    input: Parameter | None

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._function = function
        layers = _layers(function)
        self.innermost = layers[-1]
        self.is_async = _is_async(function) or _is_async(layers[0])

        signature = inspect.signature(function)
        self.return_annotation = signature.return_annotation
        is_wrapped = len(layers) > 1
        unfilled = self._read(signature, is_wrapped)
        if is_wrapped:
            unfilled = self._follow_the_wrapper()
        if unfilled:
            raise StartupError(
                f"step {name} takes {unfilled[0].name!r}, but a step gets only (input, ctx): "
                "give that parameter a default, or name it ctx if it is for the context"
            )

    def call(self, value: Any, context: Any) -> Any:
        if self.input and self._context is None:
            return self._function(value)
        positional, keywords = self._arguments(value, context)
        return self._function(*positional, **keywords)

    def _arguments(self, value: Any, context: Any) -> tuple[list[Any], dict[str, Any]]:
        positional = [value] if self.input else []
        if self._context is None:
            return positional, {}
        if self._context_position is None:
            return positional, {self._context.name: context}
        positional.insert(self._context_position, context)
        return positional, {}

    def _read(self, signature: inspect.Signature, is_wrapped: bool) -> list[Parameter]:
        """Choose the two parameters. Returns any others that have no default."""
        parameters = [p for p in signature.parameters.values() if p.kind not in _VARIADIC]
        context = next(filter(_is_context, parameters), None)
        rest = [p for p in parameters if p is not context]
        self.input = rest.pop(0) if rest and rest[0].kind is not Parameter.KEYWORD_ONLY else None
        unfilled = [p for p in rest if p.default is p.empty]
        if context is None and unfilled and not is_wrapped:
            context = unfilled.pop(0)
        self._context = context
        self._context_position = None  # None passes it by name
        if context and context.kind is not Parameter.KEYWORD_ONLY:
            before = parameters[: parameters.index(context)]
            self._context_position = len(before) if before in ([], [self.input]) else None
        return unfilled

    def _follow_the_wrapper(self) -> list[Parameter]:
        """Use the outermost wrapper's own parameters, if it cannot take the wrapped function's."""
        try:
            own = inspect.signature(self._function, follow_wrapped=False)
        except ValueError:  # it is written in C
            return []
        positional, keywords = self._arguments(None, None)
        try:
            own.bind(*positional, **keywords)
        except TypeError:
            hidden = self.input
            unfilled = self._read(own, is_wrapped=True)
            if hidden and self.input and self.input.annotation is Parameter.empty:
                self.input = self.input.replace(annotation=hidden.annotation)
            return unfilled
        return []


def _layers(function: Any) -> list[Any]:
    """The decorators' wrappers from the outside in, and last the function that they wrap."""
    if hasattr(function, "__wrapped__"):
        return [function, *_layers(function.__wrapped__)]
    if isinstance(function, partial):
        return _layers(function.func)
    if not inspect.isroutine(function) and inspect.isfunction(type(function).__call__):
        return _layers(type(function).__call__)
    return [function]


def _is_async(function: Any) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def _is_context(parameter: Parameter) -> bool:
    hint = str(parameter.annotation)
    return parameter.name == "ctx" or "StepContext" in hint or "BatchContext" in hint
