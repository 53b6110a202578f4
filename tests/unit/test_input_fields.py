"""Which fields of its input a step reads, and which of them a new release has dropped."""

from dataclasses import dataclass
from typing import Any

import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, Field, TypeAdapter, model_validator
from pydantic import create_model as model
from typing_extensions import TypedDict

from durable_pools.values.read_fields import fields_read_by
from durable_pools.values.schemas import SchemaReader
from durable_pools.wire.input_fields import MAX_FIELDS_CHARS, dropped, is_in, size_of


class Old(BaseModel):
    text: str
    language: str = "en"


class Renamed(BaseModel):
    text: str
    lang: str = "en"


class ReadsBoth(BaseModel):
    text: str
    lang: str = Field("en", validation_alias=AliasChoices("lang", "language"))


class Converts(Renamed):
    @model_validator(mode="before")
    @classmethod
    def convert(cls, given):
        return {"lang": given.get("language", "en")} | given


class KeepsExtras(Renamed, extra="allow"):
    pass


@dataclass
class RenamedDataclass:
    text: str
    lang: str = "en"


class OnlyText(TypedDict):
    text: str


class Tree(BaseModel):
    name: str
    children: list["Tree"] = []


def read_by(hint):
    return fields_read_by(SchemaReader(TypeAdapter(hint).core_schema).root)


@pytest.mark.parametrize(
    ("before", "after", "fields"),
    [
        (Old, Old, []),
        (Old, Renamed, ["language"]),
        (Old, RenamedDataclass, ["language"]),
        (Old | None, OnlyText | None, ["language"]),
        (Old, model("Empty"), ["language", "text"]),
        (Renamed, ReadsBoth, []),
        (ReadsBoth, Renamed, ["language"]),
        *((Old, hint, []) for hint in (ReadsBoth, Converts, KeepsExtras, dict, Any, Old | Renamed)),
        (dict[str, str], Old, []),
        (KeepsExtras, Old, ["lang"]),
        (list[Old], list[Renamed], ["*.language"]),
        (model("A", by=dict[str, Old]), model("B", by=dict[str, Renamed]), ["by.*.language"]),
        (model("A", inner=Old), model("B", other=Old), ["inner"]),
        (model("A", inner=Old), model("B", inner=Any), []),
        (
            model("A", inner=Old),
            model("B", text=(str, Field(validation_alias=AliasPath("inner", "text")))),
            ["inner.language"],
        ),
        (Tree, Tree, []),
        (Tree, model("Leaf", name=str), ["children"]),
    ],
)
def test_a_field_is_dropped_only_if_nothing_could_read_it(before, after, fields):
    assert dropped(read_by(before), read_by(after)) == fields


def test_a_type_that_is_too_large_to_list_never_seems_to_drop_a_field():
    wide = model("Wide", **{f"field_{n}": Old for n in range(200)})
    small = model("Small", field_199=Old)
    assert size_of(read_by(wide)) <= MAX_FIELDS_CHARS
    assert dropped(read_by(small), read_by(wide)) == []


@pytest.mark.parametrize(
    ("path", "value", "is_sent"),
    [
        ("language", {"language": ""}, True),
        ("language", {"language": None}, False),
        ("language", ["language"], False),
        ("by.*.language", {"by": {"a": {}, "b": {"language": "de"}}}, True),
        ("*.language", [1, {"language": "de"}], True),
        ("*.language", "text", False),
    ],
)
def test_an_input_has_a_field_unless_that_is_null(path, value, is_sent):
    assert is_in(path, value) == is_sent


@pytest.mark.parametrize("key", ["a.b", "*", "~1", "größe"])
def test_a_key_is_never_taken_for_a_path(key):
    (path,) = dropped(read_by(model("Odd", odd=(str, Field(alias=key)))), ["a.b"])
    assert (is_in(path, {key: 1}), is_in(path, {"a": {"b": 1}, ".": 1})) == (True, False)
