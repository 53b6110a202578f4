"""Turns JSON Schema into TypeScript's types."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from durable_pools.typescript.names import comment, literal, property_name
from durable_pools.wire.messages import Json

_INDENT = "  "
_SIMPLE = {"integer": "number"} | {name: name for name in ("string", "number", "boolean", "null")}


class TypeWriter:
    """It names no global type, such as Record or Array, since a model may have that name."""

    def __init__(self, names: Mapping[str, str], schemas: Mapping[str, Json]) -> None:
        """For each $ref, `names` has its name in TypeScript, and `schemas` its schema."""
        self._names = names
        self._schemas = schemas

    def declaration(self, name: str, schema: Json) -> str:
        text = comment(schema.get("description", ""))
        if schema.get("properties"):
            return f"{text}export interface {name} {self._object(schema, '')}\n"
        return f"{text}export type {name} = {self.type(schema)};\n"

    def type(self, schema: Json | bool, indent: str = "") -> str:
        return _union(self._choices(schema, indent))

    def _choices(self, schema: Json | bool, indent: str) -> list[str]:
        if isinstance(schema, bool):
            return ["unknown"] if schema else []
        if "$ref" in schema:
            return [self._names.get(schema["$ref"], "unknown")]
        if "const" in schema:
            return [_literal_type(schema["const"])]
        if "enum" in schema:
            return [_literal_type(each) for each in schema["enum"]]
        if members := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf", [])[:1]:
            tag = schema.get("discriminator", {}).get("propertyName")
            return [choice for each in members for choice in self._member(each, tag, indent)]
        kinds = schema.get("type", "unknown")
        kinds = kinds if isinstance(kinds, list) else [kinds]
        return [self._of_kind(kind, schema, indent) for kind in kinds]

    def _member(self, schema: Json, tag: str | None, indent: str) -> list[str]:
        """A union that is told apart by a tag needs the tag, even where it has a default."""
        model = self._schemas.get(schema.get("$ref", ""), {})
        if tag and tag in model.get("properties", ()) and tag not in model.get("required", ()):
            required = f"{{ {property_name(tag)}: {self.type(model['properties'][tag])} }}"
            return [f"({self.type(schema)} & {required})"]
        return self._choices(schema, indent)

    def _of_kind(self, kind: str, schema: Json, indent: str) -> str:
        if kind == "object":
            return self._object(schema, indent)
        if kind != "array":
            return _SIMPLE.get(kind, "unknown")
        rest = f"{self._one(schema.get('items', True), indent)}[]"
        if not (first := schema.get("prefixItems")):
            return "[]" if schema.get("maxItems") == 0 else rest
        needed = schema.get("minItems", len(first))
        items = [
            self.type(each, indent) if position < needed else f"{self._one(each, indent)}?"
            for position, each in enumerate(first)
        ]
        is_closed = schema.get("maxItems") == len(first)
        return f"[{', '.join(items if is_closed else [*items, f'...{rest}'])}]"

    def _one(self, schema: Json | bool, indent: str) -> str:
        """The type, in a form that can take a suffix."""
        text = _union(choices := self._choices(schema, indent))
        return f"({text})" if len(set(choices)) > 1 and text != "unknown" else text

    def _object(self, schema: Json, indent: str) -> str:
        others = schema.get("additionalProperties", "properties" not in schema)
        if patterns := schema.get("patternProperties"):
            others = {"anyOf": list(patterns.values())}
        if not (fields := schema.get("properties")):
            keys = schema.get("propertyNames", {})
            if "enum" in keys or "$ref" in keys:
                # As a template, since the keys of an enum of numbers are still text.
                choices = f"`${{{self.type(keys)}}}`"
                return f"{{ [key in {choices}]?: {self.type(others, indent)} }}"
            return f"{{ [key: string]: {self.type(others, indent)} }}"
        inner, required = indent + _INDENT, schema.get("required", ())
        lines = [self._field(key, each, key in required, inner) for key, each in fields.items()]
        if others is not False:
            lines.append(f"{inner}[key: string]: unknown;\n")
        return f"{{\n{''.join(lines)}{indent}}}"

    def _field(self, key: str, schema: Any, is_required: bool, indent: str) -> str:
        notes = [schema.get("description", "")]
        if "format" in schema:
            notes.append(f"@format {schema['format']}")
        if "default" in schema and not is_required:
            notes.append(f"@default {literal(schema['default'])}")
        if schema.get("deprecated"):
            notes.append("@deprecated")
        name = property_name(key) + ("" if is_required else "?")
        text = comment("\n".join(notes), indent)
        return f"{text}{indent}{name}: {self.type(schema, indent)};\n"


def _literal_type(value: Any) -> str:
    return "number" if isinstance(value, float) and not math.isfinite(value) else literal(value)


def _union(choices: Iterable[str]) -> str:
    distinct = dict.fromkeys(choices)
    return "unknown" if "unknown" in distinct else " | ".join(distinct) or "never"
