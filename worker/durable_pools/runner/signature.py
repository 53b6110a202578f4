"""Which of a step's parameters gets its input, and which its context."""

import inspect
import traceback
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from inspect import Parameter
from typing import Any

from durable_pools.errors import StartupError

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Signature:
    """The context goes to a parameter that is named or typed for it, or else to the second one.

    A decorator may supply that second parameter itself, and `functools.wraps` hides whether it
    does. So under a decorator the choice is a guess, which the first call corrects if it must.
    """

    input: Parameter | None

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name = name
        self._function = function
        *self._wrappers, self.innermost = _layers(function)
        outermost = (*self._wrappers, self.innermost)[0]
        self.is_async = any(map(_is_async, (function, outermost)))

        signature = inspect.signature(function)
        self.return_annotation = signature.return_annotation
        self._read(signature, is_decorated=bool(self._wrappers))
        if self._wrappers and (own := self._signature_that_rules_this_out()):
            hidden = self.input
            self._read(own, is_decorated=False)
            if hidden and self.input and self.input.annotation is Parameter.empty:
                self.input = self.input.replace(annotation=hidden.annotation)

    def call(self, value: Any, context: Any) -> Any:
        if not self._is_guess:
            return self._call(value, context)
        guess = self._gets_context
        try:
            output = self._call(value, context)
        except TypeError as error:
            if not self._corrects(guess, error):
                raise
            return self._call(value, context)
        return self._await(output, guess, value, context) if inspect.iscoroutine(output) else output

    async def _await(self, output: Awaitable[Any], guess: bool, value: Any, context: Any) -> Any:
        try:
            return await output
        except TypeError as error:
            if not self._corrects(guess, error):
                raise
        return await self._call(value, context)

    def _call(self, value: Any, context: Any) -> Any:
        positional, keywords = self._arguments(value, context)
        return self._function(*positional, **keywords)

    def _arguments(self, value: Any, context: Any) -> tuple[list[Any], dict[str, Any]]:
        positional = [value] if self.input else []
        if self._context is None or not self._gets_context:
            return positional, {}
        if self._context_at is None:
            return positional, {self._context.name: context}
        positional.insert(self._context_at, context)
        return positional, {}

    def _read(self, signature: inspect.Signature, is_decorated: bool) -> None:
        parameters = [p for p in signature.parameters.values() if p.kind not in _VARIADIC]
        context = next(filter(_is_context, parameters), None)
        rest = [p for p in parameters if p is not context]
        self.input = rest.pop(0) if rest and rest[0].kind is not Parameter.KEYWORD_ONLY else None
        required = [p for p in rest if p.default is p.empty]
        self._is_guess, self._gets_context = False, True
        if context is None and required:
            context = next(filter(_sounds_like_context, required), required[0])
            required.remove(context)
            if is_decorated:
                self._is_guess = True
                is_supplied = any(context.name in _words_in(each) for each in self._wrappers)
                self._gets_context = _sounds_like_context(context) or not is_supplied
        if required and not is_decorated:
            raise StartupError(
                f"step {self._name} takes {required[0].name!r}, but a step gets only (input, ctx)"
            )
        self._context, self._context_at = context, None
        if context and context.kind is not Parameter.KEYWORD_ONLY:
            before = parameters[: parameters.index(context)]
            self._context_at = len(before) if before in ([], [self.input]) else None

    def _signature_that_rules_this_out(self) -> inspect.Signature | None:
        """The outermost wrapper's own, if it cannot take what the wrapped function seems to."""
        try:
            own = inspect.signature(self._function, follow_wrapped=False)
        except ValueError:  # it is written in C
            return None
        positional, keywords = self._arguments(None, None)
        try:
            own.bind(*positional, **keywords)
        except TypeError:
            return own
        return None

    def _corrects(self, guess: bool, error: TypeError) -> bool:
        """Whether the error shows the guess to be wrong. The step's own code has then not run."""
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        code = getattr(self.innermost, "__code__", None)
        called, _, problem = str(error).partition("() ")
        if not code or not called.endswith(code.co_name) or any(f.f_code is code for f in frames):
            return False
        self._gets_context = problem.startswith("missing")
        return self._gets_context != guess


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


def _sounds_like_context(parameter: Parameter) -> bool:
    return "ctx" in parameter.name or "context" in parameter.name


def _words_in(wrapper: Any) -> Iterator[str]:
    """The strings in a wrapper's code and closure: a parameter that it supplies is usually one."""
    if not hasattr(wrapper, "__code__"):
        return
    code = wrapper.__code__
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    optional = parameters[code.co_argcount - len(wrapper.__defaults__ or ()) :]
    closure = inspect.getclosurevars(wrapper).nonlocals.values()
    for value in (optional, *code.co_consts, *closure):
        items = value if isinstance(value, dict | tuple | list | set | frozenset) else [value]
        yield from (item for item in items if isinstance(item, str))
