"""The TypeScript file for an app: a type for each model, and a function for each step."""

import inspect
from collections.abc import Hashable
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import JsonSchemaMode

from durable_pools.runner.app import App, OwnWorker
from durable_pools.runner.binding import Binding
from durable_pools.typescript.json_schemas import JsonSchemas, json_schemas
from durable_pools.typescript.names import TakenNames, comment, function_name, literal, type_name
from durable_pools.typescript.types import TypeWriter

# A function must only call ctx.step. With @Step or defineStep, the engine would serve the step.
_START = """\
// Generated from the Python steps by `durable-pools types`. Do not edit it.
/* eslint-disable */

/** The part of a workflow's `ctx` that these functions use. Both engines have it. */
export interface StepCaller {
  step(name: string, input: any, options?: any): Promise<unknown>;
}

/** The engine's own options for a step, such as `retries`. */
export type StepOptions<Ctx extends StepCaller> = Ctx["step"] extends (
  name: never,
  input: never,
  options?: infer Options,
) => unknown
  ? Options
  : never;
"""
_OWN_TYPES = {
    name: f"the file's own {name}" for name in ("StepCaller", "StepOptions", "Ctx", "Promise")
}


def typescript_file(app: App) -> str:
    """Raises StartupError if two steps or two models would have one name."""
    bindings = {
        name: binding
        for worker in app.workers
        if isinstance(worker, OwnWorker)  # the SDK's steps have no types that are checked
        for name, binding in worker.bindings.items()
    }
    schemas = _schemas(bindings)
    types, functions = TakenNames(_OWN_TYPES), TakenNames()
    names = {
        key: types.claim(type_name(each.name), f"the class {each.source}")
        for key, each in schemas.definitions.items()
    }
    writer = TypeWriter(names, {key: each.schema for key, each in schemas.definitions.items()})
    parts = [_START]
    for key in sorted(names, key=names.__getitem__):
        parts.append(writer.declaration(names[key], schemas.definitions[key].schema))
    for step in sorted(app.steps):
        name = functions.claim(function_name(step), f"the step {step}")
        parts.append(_function(name, step, bindings.get(step), schemas, writer))
    return "\n".join(parts)


def _schemas(bindings: dict[str, Binding]) -> JsonSchemas:
    types: list[tuple[Hashable, JsonSchemaMode, TypeAdapter[Any]]] = []
    for step, binding in sorted(bindings.items()):
        if adapter := binding.hints.input:
            types.append(((step, "input"), "validation", adapter))
        if adapter := binding.hints.output:
            types.append(((step, "output"), "serialization", adapter))
    return json_schemas(types)


def _function(
    name: str, step: str, binding: Binding | None, schemas: JsonSchemas, writer: TypeWriter
) -> str:
    given = writer.type(schemas.roots.get((step, "input"), True), "  ")
    returned = writer.type(schemas.roots.get((step, "output"), True))
    is_optional = binding and (binding.hints.has_default or not binding.signature.input)
    docstring = inspect.getdoc(binding.signature.innermost) if binding else None
    return (
        f"{comment(docstring or '')}"
        f"export function {name}<Ctx extends StepCaller>(\n"
        f"  ctx: Ctx,\n"
        f"  input{'?' if is_optional else ''}: {given},\n"
        f"  options?: StepOptions<Ctx>,\n"
        f"): Promise<{returned}> {{\n"
        f"  return ctx.step({literal(step)}, input, options) as Promise<{returned}>;\n"
        f"}}\n"
    )
