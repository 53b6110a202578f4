"""The JSON Schemas of steps' inputs and outputs, with one set of definitions among them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import Flag
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode

from durable_pools.errors import StartupError
from durable_pools.values.schemas import is_the_users
from durable_pools.wire.messages import Json


@dataclass(frozen=True, kw_only=True)
class ModelSchema:
    schema: Json
    name: str  # the class's, with "-Input" or "-Output" if it has two forms
    source: str  # where the class is, for a message


@dataclass(frozen=True, kw_only=True)
class JsonSchemas:
    roots: dict[Hashable, Json]
    definitions: dict[str, ModelSchema]  # by the text of a $ref


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}  # noqa: RUF012

    def field_is_required(self, field: Any, total: bool) -> bool:
        """An output has every field of its model, including those that took their defaults."""
        if self.mode == "serialization" and field["type"] != "typed-dict-field":
            return not field.get("serialization_exclude_if")
        return super().field_is_required(field, total)

    def ser_schema(self, schema: Any) -> Json | None:
        """A serializer of the user's that has no return hint may give anything."""
        is_unhinted = "function" in schema and "return_schema" not in schema
        return (
            {} if is_unhinted and is_the_users(schema["function"]) else super().ser_schema(schema)
        )

    def enum_schema(self, schema: Any) -> Json:
        is_flag = issubclass(schema["cls"], Flag)  # whose values are any sums of its members'
        return {"type": "integer"} if is_flag else super().enum_schema(schema)

    def model_fields_schema(self, schema: Any) -> Json:
        """A field with an AliasPath is read from inside another key, which pydantic leaves out."""
        fields = {}
        for name, field in schema["fields"].items():
            alias = field.get("validation_alias") if self.mode == "validation" else None
            if isinstance(alias, list) and isinstance(alias[0], str) and len(alias) > 1:
                inner = field["schema"]
                inner = (
                    {**inner, "schema": {"type": "any"}} if "default" in inner else {"type": "any"}
                )
                name, field = alias[0], {"type": field["type"], "schema": inner}
            fields[name] = field
        return super().model_fields_schema(schema | {"fields": fields})

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Json:
        return {}  # such as a field of an arbitrary class, which becomes unknown

    def sort(self, value: Json, parent_key: str | None = None) -> Json:
        return value  # fields stay in the order of the class


def json_schemas(types: Sequence[tuple[Hashable, JsonSchemaMode, TypeAdapter[Any]]]) -> JsonSchemas:
    try:
        roots, shared = TypeAdapter.json_schemas(
            types, ref_template="{model}", schema_generator=_Generator
        )
    except PydanticUserError as error:
        raise StartupError(f"a step's type has no JSON Schema: {error.message}") from None
    return JsonSchemas(
        roots={key: schema for (key, _), schema in roots.items()},
        definitions={
            key: _definition(key, schema) for key, schema in shared.get("$defs", {}).items()
        },
    )


def _definition(key: str, schema: Json) -> ModelSchema:
    """Where classes share a name, pydantic's key is as in shop__orders__Line, or ...Line__2."""
    parts = [part for part in key.split("__") if not part.isdecimal()]
    return ModelSchema(schema=schema, name=parts[-1], source=".".join(filter(None, parts)))
