"""A step's input arrives as it was sent, or the step fails and names the field."""

import dataclasses
import logging
from collections import defaultdict, deque
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import IntEnum
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Json,
    RootModel,
    StringConstraints,
    model_validator,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from durable_pools import Worker
from durable_pools.testing import run_step


def send(hint, value):
    """The outcome, and what the step was given."""
    worker, seen = Worker(), []

    def step(value):
        seen.append(value)

    step.__annotations__ = {"value": hint}
    worker.step("it")(step)
    return run_step(worker, "it", value), seen


class Job(BaseModel):
    dry_run: bool = False
    count: int = 0


class Needed(BaseModel):
    dry_run: bool


class Open(Job):
    model_config = ConfigDict(extra="allow")


class Camel(Job):
    model_config = ConfigDict(alias_generator=to_camel)


class Either(BaseModel):
    dry_run: bool = Field(False, validation_alias=AliasChoices("dry_run", "dryRun"))


class Renaming(Job):
    @model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {"dry_run": data.get("dryRun", False), **data}


class Logging(Job):
    @model_validator(mode="before")
    @classmethod
    def look(cls, data):
        return data


@dataclasses.dataclass
class Plain:
    dry_run: bool = False


class Keyed(TypedDict, total=False):
    dry_run: bool


class Pair(NamedTuple):
    count: int
    dry_run: bool = False


class Other(BaseModel):
    other: int = 1


class Tree(BaseModel):
    size: int = 0
    children: list["Tree"] = []


class Level(IntEnum):
    LOW = 1


class Seconds(BaseModel):
    model_config = ConfigDict(ser_json_timedelta="float")
    wait: timedelta


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    on: date
    at: tuple[int, int]


class Cents(BaseModel):
    cents: int
    at: datetime

    @model_validator(mode="before")
    @classmethod
    def convert(cls, data):
        at = datetime.fromtimestamp(data["at"] / 1000, UTC)
        return {"cents": round(float(data["cents"]) * 100), "at": at}


class Counts(BaseModel):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, int]


def without_zeros(counts):
    return {key: count for key, count in counts.items() if count}


class Stored(BaseModel):
    id: int = 0


@pytest.mark.parametrize("key", ["dryRun", "DryRun", "dry-run", "DRY_RUN", "dryrun"])
@pytest.mark.parametrize(
    "hint",
    [
        Job,
        Needed,
        Open,
        Logging,
        Plain,
        Keyed,
        Job | None,
        Job | Other,
        Other | Job,
        Other | Needed,
        RootModel[Job],
        Annotated[Plain, BeforeValidator(dict)],
        Annotated[Job, BeforeValidator(lambda data: {"dry_run": False, **data})],
    ],
)
def test_a_key_that_is_a_field_in_another_style_fails_and_names_both(hint, key):
    outcome, seen = send(hint, {key: True})
    assert (seen, outcome.error["code"], outcome.retryable) == ([], "invalid_input", False)
    for part in (f"input.{key}: ", "spelled dry_run", f'Field(alias="{key}")'):
        assert part in outcome.error["message"]


@pytest.mark.parametrize(
    ("hint", "value", "path"),
    [
        (Camel, {"dry_run": True}, "input.dry_run"),
        (Job, {"dry_run": False, "dryRun": True}, "input.dryRun"),
        (dict[str, list[Job]], {"a": [{}, {"dryRun": True}]}, "input.a.1.dryRun"),
        (Stored, {"_id": 5}, "input._id"),
        (int, True, "input"),
        (int, "007", "input"),
        (int, "7", "input"),
        (int, "1_0", "input"),
        (int, f"0{2**60}", "input"),
        (int, 1.2345678901234568e18, "input"),
        (int | None, True, "input"),
        (int | UUID, "007", "input"),
        (int | Literal["auto"], "007", "input"),
        (list[int] | list[UUID], ["007"], "input.0"),
        (Annotated[int, Field(gt=0), AfterValidator(str)], True, "input"),
        (float, "1.5", "input"),
        (float, False, "input"),
        (bool, 1, "input"),
        (bool, "no", "input"),
        (Level, True, "input"),
        (Level, "1", "input"),
        (Literal[1, 2], True, "input"),
        (Literal[True], 1, "input"),
        (datetime, 86_400_000, "input"),
        (datetime, "20260102", "input"),
        (datetime, "2026-01-02T03:04:05.123456789Z", "input"),
        (date, 86_400, "input"),
        (timedelta, 5000, "input"),
        (dict[int, str], {"007": "a"}, "input.007"),
        (dict[Decimal, str], {"1.0": "a", "1.00": "b"}, "input"),
        (tuple[str, int], ["1", "1"], "input.1"),
        (set[int], [2, True], "input.1"),
        (deque[int], [True], "input.0"),
        (defaultdict[str, int], {"a": True}, "input.a"),
        (Decimal, 1.2345678901234568e18, "input"),
        (timedelta, "P1M", "input"),
        (Json[Job], '{"count": true}', "input.count"),
        (Counts, {"a": "007"}, "input.a"),
        (dict[Annotated[str, StringConstraints(to_lower=True)], int], {"A": 1, "a": 2}, "input"),
        (Annotated[int | Literal["auto"], AfterValidator(str)], "007", "input"),
        (Iterable[int], [1, "many"], "input.1"),
        (Pair, [True], "input.0"),
        (Logging, {"count": True}, "input.count"),
        (Tree, {"children": [{"children": [{"size": "1"}]}]}, "input.children.0.children.0.size"),
    ],
)
def test_what_pydantic_would_change_or_ignore_fails_with_its_path(hint, value, path):
    outcome, seen = send(hint, value)
    assert (seen, outcome.error["details"][0]["field"]) == ([], path)
    assert f"invalid input for it: {path}: " in outcome.error["message"]


@pytest.mark.parametrize(
    ("hint", "value", "expected"),
    [
        (Job, {"dry_run": True, "colour": 1, "counts": 2}, Job(dry_run=True)),
        (Job, {"dry_run": True, "dryRun": True}, Job(dry_run=True)),
        (Camel, {"dryRun": True}, Camel(dryRun=True)),
        (Either, {"dryRun": True}, Either(dry_run=True)),
        (Renaming, {"dryRun": True}, Renaming(dry_run=True)),
        (Stored, {"id": 5, "_id": "abc"}, Stored(id=5)),
        (int, "1234567890123456789", 1234567890123456789),
        (int, 7.0, 7),
        (float, 7, 7.0),
        (float, "Infinity", float("inf")),
        (float, 1e20, 1e20),
        (int | str, "007", "007"),
        (int | bool, True, True),
        (list[int] | list[str], ["007"], ["007"]),
        (Job | dict[str, Any], {"count": "many"}, {"count": "many"}),
        (Annotated[int, BeforeValidator(int)], "007", 7),
        (Annotated[int | str, AfterValidator(int)], "7", 7),
        (Annotated[dict[int, int], AfterValidator(without_zeros)], {"1": 0, "2": 1}, {2: 1}),
        (Cents, {"cents": "5.00", "at": 1}, Cents(cents=5, at=1)),
        (timedelta, "PT1M", timedelta(minutes=1)),
        (Level, 1, Level.LOW),
        (Decimal, "0.10", Decimal("0.10")),
        (Decimal, 0.1, Decimal("0.1")),
        (date, "2026-01-02T00:00:00.000Z", date(2026, 1, 2)),
        (
            datetime,
            "2026-01-02T03:04:05.120000000",
            datetime.fromisoformat("2026-01-02T03:04:05.12"),
        ),
        (timedelta, "PT5S", timedelta(seconds=5)),
        (Seconds, {"wait": 5}, Seconds(wait=5)),
        (dict[int, str], {"7": "a"}, {7: "a"}),
        (Strict, {"on": "2026-01-02", "at": [1, 2]}, Strict(on=date(2026, 1, 2), at=(1, 2))),
        (Any, [1.0, 1.5], [1, 1.5]),
    ],
)
def test_what_json_has_no_other_way_to_carry_is_accepted(hint, value, expected):
    outcome, seen = send(hint, value)
    assert (outcome.error, repr(seen)) == (None, repr([expected]))


def test_a_default_is_for_an_absent_input_and_not_for_null():
    worker = Worker()
    worker.step("untyped")(lambda x=10: x)

    @worker.step
    def optional(x: int | None = 10):
        return x

    @worker.step
    def needed(x: int = 10):
        return x

    for name in ("untyped", "optional"):
        assert (run_step(worker, name).result(), run_step(worker, name, None).result()) == (
            10,
            None,
        )
    assert run_step(worker, "needed", None).error["code"] == "invalid_input"


def test_a_test_cannot_give_a_step_what_no_engine_could_send():
    with pytest.raises(ValueError, match=r"input\.id: .* use str\(\)"):
        send(Any, {"id": 1234567890123456789})


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")
    zone: ZoneInfo | None = None
    scores: dict[str, int] = {}
    pet: Annotated[Cat | Dog, Field(discriminator="kind")] | None = None


@pytest.mark.parametrize(
    "value",
    [
        {"scores": {"private": "many"}},
        {"scores": {"private": True}},
        {"private": 1},
        {"zone": "private"},
        {"pet": {"kind": "private"}},
    ],
)
def test_the_engine_is_told_of_the_inputs_keys_but_the_log_is_not(value, caplog):
    caplog.set_level(logging.DEBUG)
    outcome, _ = send(Closed, value)
    assert "private" in outcome.error["message"]
    assert ("invalid input for it: input." in caplog.text, "private" in caplog.text) == (
        True,
        False,
    )
