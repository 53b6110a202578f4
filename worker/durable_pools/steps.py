"""A step's function, and how its signature says to call it."""

import inspect
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, get_type_hints

from durable_pools.concurrency import Adaptive
from durable_pools.errors import FatalError, StartupError
from durable_pools.wire.fairness import Path
from durable_pools.wire.limits import Limit
from durable_pools.wire.payloads import dumps, refuse_non_finite

Lifespan = Callable[[], AbstractAsyncContextManager[Any]]

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class Step:
    name: str
    function: Callable[..., Any]
    timeout: float | None
    limits: tuple[Limit, ...] = ()
    fair_by: Path = ()


class StepRegistry:
    """What a runner reads of a Worker."""

    steps: dict[str, Step]
    lifespan: Lifespan | None
    concurrency: int | Adaptive


class Binding:
    """Made when the worker starts, by which time the types that a step names are all defined."""

    def __init__(self, step: Step) -> None:
        self._step = step
        signature = inspect.signature(step.function)
        rest = [p for p in signature.parameters.values() if p.kind not in _VARIADIC]
        context = next((p for p in rest if _is_context(p)), None)
        rest = [p for p in rest if p is not context]
        given = rest.pop(0) if rest and rest[0].kind is not rest[0].KEYWORD_ONLY else None
        required = [p for p in rest if p.default is p.empty]
        if context is None and required:
            context = required.pop(0)
        if required:
            raise StartupError(
                f"step {step.name} takes {required[0].name!r}, but a step gets only (input, ctx)"
            )

        # True stands for the context and False for the input, in the order of the parameters.
        wanted = [p for p in signature.parameters.values() if p in (given, context)]
        self._positional = [p is context for p in wanted if p.kind is not p.KEYWORD_ONLY]
        self._keyword = next((p.name for p in wanted if p.kind is p.KEYWORD_ONLY), None)
        self._default = given.default if given else inspect.Parameter.empty
        self._input = self._adapter(given.annotation) if given else None
        self._output = self._adapter(signature.return_annotation)
        self.is_async = any(
            inspect.iscoroutinefunction(candidate)
            for candidate in (step.function, type(step.function).__call__)
        )

    def call(self, value: Any, context: Any) -> Any:
        if value is None and self._default is not inspect.Parameter.empty:
            value = self._default
        elif self._input is not None:
            # Through JSON, so that strict models accept dates and the like as the engine sent them.
            value = self._validated("input", self._input.validate_json, dumps(value))
        arguments = [context if is_context else value for is_context in self._positional]
        if self._keyword is None:
            return self._step.function(*arguments)
        return self._step.function(*arguments, **{self._keyword: context})

    def output(self, value: Any) -> Any:
        if self._output is None:
            return value
        valid = self._validated("output", self._output.validate_python, value)
        try:
            refuse_non_finite(self._output.dump_python(valid))
            return self._output.dump_python(valid, mode="json", by_alias=True)
        except ValueError as error:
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

    def _adapter(self, annotation: Any) -> Any:
        if annotation in (inspect.Parameter.empty, Any, "Any", object):
            return None
        from pydantic import PydanticUserError, TypeAdapter  # slow, and untyped steps never need it

        # One annotation at a time: the context's may be imported only for the type checker.
        holder = SimpleNamespace(__annotations__={"it": annotation})
        scope = getattr(inspect.unwrap(self._step.function), "__globals__", {})
        try:
            return TypeAdapter(get_type_hints(holder, scope, include_extras=True)["it"])
        except (NameError, PydanticUserError) as error:
            cause = str(error).partition(". ")[0].partition("\n")[0]
            raise StartupError(
                f"step {self._step.name} has a type that cannot be checked ({cause}): "
                "use a type that pydantic knows, or Any"
            ) from None


def _is_context(parameter: inspect.Parameter) -> bool:
    return parameter.name == "ctx" or "StepContext" in str(parameter.annotation)
