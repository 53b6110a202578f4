"""Reads a pydantic core schema: what may stand at each place in a value."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from functools import cached_property
from typing import Any

Schema = dict[str, Any]
Path = tuple[str | int, ...]

_CLASSES = ("model", "dataclass")
# The key under which each kind of wrapper has the schema that it wraps.
_WRAPPERS = {
    **dict.fromkeys(("function-before", "function-wrap", "function-after"), "schema"),
    **dict.fromkeys((*_CLASSES, "definitions"), "schema"),
    **dict.fromkeys(("nullable", "default", "custom-error"), "schema"),
    "lax-or-strict": "lax_schema",
    "json-or-python": "json_schema",
    "call": "arguments_schema",
}


NO_DEFAULT = object()


class Hooks(Flag):
    """Which of the user's own validators may change the value at a place."""

    NONE = 0
    BEFORE = auto()  # one that is given this value, or its list or dict, before pydantic is
    BEFORE_MODEL = auto()  # one that is given the whole model first, perhaps for another purpose
    AFTER = auto()  # one that is given the result, or anything around it


_FUNCTIONS = {
    "function-before": Hooks.BEFORE,
    "function-after": Hooks.AFTER,
    "function-wrap": Hooks.BEFORE | Hooks.AFTER,
}


@dataclass(frozen=True, kw_only=True)
class _Surroundings:
    """What a schema inherits from those around it."""

    cls: type | None = None
    config: Schema = field(default_factory=dict)
    hooks: Hooks = Hooks.NONE


@dataclass(frozen=True, kw_only=True)
class Field:
    name: str
    default: Any  # NO_DEFAULT if the field is required, and None if a function makes it
    paths: tuple[Path, ...]  # where its value is looked for, in order
    options: "Options"


class Option:
    """One type that may stand at a place. A union has several."""

    def __init__(self, schema: Schema, around: _Surroundings, reader: "SchemaReader") -> None:
        self.schema = schema
        self.kind: str = schema["type"]
        self.cls = around.cls
        self.config = schema.get("config", around.config)
        self.hooks = around.hooks
        self.has_fields = "fields" in schema or "arguments_schema" in schema
        self.is_mapping = "values_schema" in schema
        self.is_named_tuple = self.kind in ("named-tuple", "arguments")
        self.is_sequence = "items_schema" in schema or self.is_named_tuple
        self._reader = reader

    @cached_property
    def fields(self) -> list[Field]:
        found = self.schema.get("fields") or self.schema.get("arguments_schema") or {}
        named = found if isinstance(found, dict) else {each["name"]: each for each in found}
        hooks = self.hooks & Hooks.AFTER
        hooks |= Hooks.BEFORE_MODEL if Hooks.BEFORE in self.hooks else Hooks.NONE
        inner = _Surroundings(config=self.config, hooks=hooks)
        return [
            Field(
                name=name,
                default=_default_of(each),
                paths=self._paths(name, each.get("validation_alias")),
                options=self._reader.options(each["schema"], inner),
            )
            for name, each in named.items()
        ]

    @cached_property
    def items(self) -> list["Options"]:
        """The type of each position in a tuple, or else the one type of all items."""
        if self.is_named_tuple:
            return [each.options for each in self.fields]
        found = self.schema["items_schema"]
        return [self._inner(each) for each in (found if isinstance(found, list) else [found])]

    @cached_property
    def keys(self) -> "Options":
        return self._inner(self.schema.get("keys_schema", {"type": "any"}))

    @cached_property
    def values(self) -> "Options":
        return self._inner(self.schema["values_schema"])

    @cached_property
    def extras(self) -> "Options":
        """The type of a model's extra keys' values."""
        return self._inner(self.schema.get("extras_schema", {"type": "any"}))

    @cached_property
    def parsed(self) -> "Options":
        """The type of what pydantic's Json has as text."""
        return self._inner(self.schema.get("schema", {"type": "any"}))

    def takes_as_it_is(self, value: Any) -> bool:
        """Whether the type is the value's own class, or is left to a function of the user's."""
        is_instance = self.kind == "is-instance" and isinstance(value, self.schema["cls"])
        return is_instance or self.kind == "function-plain"

    def _inner(self, schema: Schema) -> "Options":
        around = _Surroundings(config=self.config, hooks=self.hooks)
        return self._reader.options(schema, around)

    def _paths(self, name: str, alias: Any) -> tuple[Path, ...]:
        if alias is None or self.config.get("validate_by_alias") is False:
            return ((name,),)
        choices = [[alias]] if isinstance(alias, str) else alias
        choices = choices if isinstance(choices[0], list) else [choices]
        by_name = [[name]] if self.config.get("validate_by_name") else []
        return tuple(map(tuple, [*choices, *by_name]))


Options = Sequence[Option]


class SchemaReader:
    def __init__(self, schema: Any) -> None:
        self._definitions = {each["ref"]: each for each in schema.get("definitions", ())}
        # Also what makes a recursive type finite. The schema is kept so that its id stays its own.
        self._known: dict[tuple[int, Hooks], tuple[Schema, Options]] = {}
        self.root = self.options(schema, _Surroundings())

    def options(self, schema: Schema, around: _Surroundings) -> Options:
        if (key := (id(schema), around.hooks)) not in self._known:
            self._known[key] = schema, list(self._flattened(schema, around))
        return self._known[key][1]

    @cached_property
    def declared_names(self) -> set[object]:
        """Every field's name and aliases, at any depth."""
        fields = (x for each in self._everything if each.has_fields for x in each.fields)
        return {name for each in fields for path in ([each.name], *each.paths) for name in path}

    @cached_property
    def has_lazy_part(self) -> bool:
        """Whether it has an Iterable, whose items pydantic validates only when they are read."""
        return any(each.kind == "generator" for each in self._everything)

    @cached_property
    def _everything(self) -> set[Option]:
        seen, unread = set(), [*self.root]
        while unread:
            if (option := unread.pop()) in seen:
                continue
            seen.add(option)
            for each in option.fields if option.has_fields else ():
                unread += each.options
            for options in option.items if option.is_sequence else ():
                unread += options
            unread += option.values if option.is_mapping else ()
        return seen

    def _flattened(self, schema: Schema, around: _Surroundings) -> Iterator[Option]:
        kind, inner = schema["type"], []
        if kind in _CLASSES:
            around = replace(around, cls=schema["cls"], config=schema.get("config", {}))
        around = replace(around, hooks=around.hooks | _hooks_of(schema))
        if kind in _WRAPPERS:
            inner = [schema[_WRAPPERS[kind]]]
        elif kind == "definition-ref":
            inner = [self._definitions[schema["schema_ref"]]]
        elif kind == "chain":
            inner = schema["steps"][:1]
        elif kind == "tagged-union":
            inner = list(schema["choices"].values())
        elif kind == "union":  # a choice may come with a label
            inner = [each[0] if isinstance(each, tuple) else each for each in schema["choices"]]
        else:
            yield Option(schema, around, self)
        for each in inner:
            yield from self._flattened(each, around)


def options_under(options: Options, key: object) -> Options:
    """The types that the item under this key, or any item of a list, may have."""
    found: list[Option] = []
    for each in options:
        if each.kind == "any":
            found.append(each)
        elif each.is_mapping:
            found += each.values
        elif each.is_sequence:
            found += (option for items in each.items for option in items)
        elif each.has_fields:
            found += (option for x in each.fields if (key,) in x.paths for option in x.options)
    return found


def _default_of(declared: Schema) -> Any:
    if declared["schema"]["type"] == "default":
        return declared["schema"].get("default")
    return NO_DEFAULT if declared.get("required", True) else None


def _hooks_of(schema: Schema) -> Hooks:
    hooks = Hooks.NONE
    if schema["type"] in _FUNCTIONS and is_the_users(schema["function"]["function"]):
        hooks = _FUNCTIONS[schema["type"]]
    if schema.get("custom_init"):
        hooks |= Hooks.BEFORE | Hooks.AFTER
    return hooks | Hooks.AFTER if schema.get("post_init") else hooks


def is_the_users(function: Any) -> bool:
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return module.partition(".")[0] != "pydantic"
