"""A step's output reaches the engine as the same information, or the step fails with its path."""

import itertools
import math
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from types import MappingProxyType, SimpleNamespace
from typing import Annotated, Any

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, SecretStr, field_serializer

from durable_pools import FatalError, RetryAfter, Worker
from durable_pools.testing import Harness, run_step
from tests.unit.test_steps import run

DAY = date(2026, 1, 2)
BIG = 1234567890123456789
NANOS = "2026-01-02T03:04:05.123456789"


class Box(BaseModel):
    value: Any


@dataclass
class Crate:
    value: Any


class Login(BaseModel):
    password: SecretStr


class Revealing(Login):
    @field_serializer("password", when_used="json")
    def reveal(self, password):
        return password.get_secret_value()


class LargeId(BaseModel):
    id: int

    @field_serializer("id", when_used="json")
    def as_digits(self, number):
        return str(number)


class Binary(BaseModel):
    model_config = ConfigDict(ser_json_bytes="hex")
    data: bytes


class Flags(BaseModel):
    dry_run: bool = False


class Row(BaseModel):
    model_config = ConfigDict(from_attributes=True)
    n: int


class Vector(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    values: np.ndarray


class Stream(BaseModel):
    items: Iterable[int]


class Child(BaseModel):
    parent: Any = Field(None, exclude=True)
    total: Any

    @field_serializer("total")
    def add_up(self, numbers):
        return sum(numbers)


def family():
    child = Child(total=iter([1, 2]))
    child.parent = [child, itertools.count()]
    return child


def returning(make, hint=None):
    def step():
        return make()

    step.__annotations__ = {"return": hint} if hint else {}
    return run(step)


# Each puts a value under the key "value", and gives the hint for the whole.
HOLDERS = {
    "dict": (lambda x: {"value": x}, None),
    "hinted dict": (lambda x: {"value": x}, dict[str, Any]),
    "model": (lambda x: Box(value=x), None),
    "hinted model": (lambda x: Box(value=x), Box),
    "dataclass": (Crate, None),
    "hinted dataclass": (Crate, Crate),
}


def reused_row():
    row = {}
    for row["n"] in range(2):
        yield row


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: {"a": iter([1, 2]), DAY: 3}, {"a": [1, 2], "2026-01-02": 3}),
        (reused_row, [{"n": 0}, {"n": 1}]),
        (lambda: {BIG: 1, None: 2, 1.5: 3}, {str(BIG): 1, "null": 2, "1.5": 3}),
        (lambda: [2**53 - 1, 1e300], [2**53 - 1, 1e300]),
        (lambda: timedelta(days=400, seconds=61.5), "P400DT1M1.5S"),
        (
            lambda: datetime(1890, 1, 1, tzinfo=timezone(timedelta(seconds=-61))),
            "1890-01-01T00:01:01Z",
        ),
        (lambda: Revealing(password="a"), {"password": "a"}),
        (lambda: LargeId(id=BIG), {"id": str(BIG)}),
        (lambda: Binary(data=b"\xff"), {"data": "ff"}),
        (lambda: Stream(items=iter([1, 2])), {"items": [1, 2]}),
        (family, {"total": 3}),
        (lambda: pd.Series({"eu": 5, "us": 7}), {"eu": 5, "us": 7}),
        (lambda: pd.Series([5, 7]), [5, 7]),
        (lambda: pd.Series([5, 7, 9])[1:], {"1": 7, "2": 9}),
        (lambda: pd.Series([0, 0, 1]).value_counts(), {"0": 2, "1": 1}),
        (lambda: pd.DataFrame({"n": [1], "x": [0.5]}), [{"n": 1, "x": 0.5}]),
        (lambda: pd.DataFrame({"k": ["a"], "n": [1]}).groupby("k").sum(), [{"k": "a", "n": 1}]),
        (lambda: pd.Timestamp(NANOS, tz="UTC"), f"{NANOS}Z"),
        (lambda: pd.Series([pd.Timedelta(1, "ns")]), ["PT0.000000001S"]),
        (lambda: np.array([NANOS], "datetime64[ns]"), [NANOS]),
        (lambda: np.array([NANOS], "datetime64[ms]"), ["2026-01-02T03:04:05.123000"]),
        (lambda: np.array([[NANOS]], "datetime64[h]"), [["2026-01-02T03:00:00"]]),
        (lambda: np.datetime64("2026-01-02T03:04:05", "ns"), "2026-01-02T03:04:05"),
        (lambda: np.datetime64("2026-01"), "2026-01-01"),
        (lambda: np.datetime64(1, "ps"), "1970-01-01T00:00:00.000000000001"),
        (lambda: np.array([-90], "timedelta64[m]"), ["-PT1H30M"]),
        (lambda: np.array([(1, 0.5)], [("n", "i4"), ("x", "f8")]), [{"n": 1, "x": 0.5}]),
        (lambda: np.ma.array([1, 2], mask=[0, 1]), [1, None]),
        (lambda: pl.DataFrame({"n": [1, None]}), [{"n": 1}, {"n": None}]),
        (lambda: pl.Series(np.array([NANOS], "datetime64[ns]")).implode(), [[NANOS]]),
    ],
)
def test_a_value_arrives_whole_wherever_it_stands(make, expected, holder):
    hold, hint = HOLDERS[holder]
    assert repr(returning(lambda: hold(make()), hint).result()) == repr({"value": expected})


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize(
    ("make", "path", "cause"),
    [
        (lambda: {"id": BIG}, ".id", "use str()"),
        (lambda: np.array([1, -BIG]), ".1", "use str()"),
        (lambda: [0, math.nan], ".1", "NaN has no JSON"),
        (lambda: {math.inf}, ".0", "infinity has no JSON"),
        (lambda: SecretStr("hunter2"), "", "a SecretStr would arrive as asterisks"),
        (lambda: Login(password="hunter2"), ".password", "a SecretStr"),
        (lambda: pd.NaT, "", "NaT has no JSON"),
        (lambda: np.array(["NaT"], "datetime64[s]"), ".0", "NaT has no JSON"),
        (lambda: pd.Series([1, None], dtype="Int64"), ".1", "pandas.NA has no JSON"),
        (lambda: {1: "a", "1": "b"}, ".1", "two keys have this text"),
        (lambda: {(1, 2): 3}, ".(1, 2)", "a tuple cannot be a key"),
        (lambda: pd.DataFrame({"n": [1]}, ["a"]), "", "row labels would be lost"),
        (lambda: pl.LazyFrame(), "", "no JSON for a LazyFrame"),
        (lambda: "cut \ud83d", "", "half of a surrogate pair"),
        (lambda: b"\xff", "", "not UTF-8"),
        (object, "", "no JSON for a object"),
    ],
)
def test_a_value_that_cannot_arrive_whole_is_refused_by_name(make, path, cause, holder):
    hold, hint = HOLDERS[holder]
    outcome = returning(lambda: hold(make()), hint)
    assert (outcome.error["code"], outcome.retryable) == ("invalid_output", False)
    assert outcome.error["message"].startswith(f"invalid output for it: output.value{path}: ")
    assert cause in outcome.error["message"]


@pytest.mark.parametrize(
    ("value", "hint", "path"),
    [
        (pd.Series({"eu": 5}), list[int], "output"),
        (pd.Series([1, 2], ["a", "a"]), None, "output.a"),
        (pd.Series([1, 2], ["a", "a"]), dict, "output"),
        (pd.DataFrame({"name": ["a"]}), list[str], "output.0"),
        ("007", int, "output"),
        ({"n": True}, dict[str, int], "output.n"),
        (2**53 + 1, float, "output"),
        (Decimal("0.12345678901234567890"), float, "output"),
        ({"dryRun": True}, Flags, "output.dryRun"),
        (pd.Timestamp(NANOS), datetime, "output"),
        (pd.NaT, datetime | None, "output"),
        ({"a": "007"}.values(), list[int], "output.0"),
        (MappingProxyType({"dryRun": True}), Flags, "output.dryRun"),
        (SimpleNamespace(n="007"), Row, "output.n"),
        ({"a": ["many"]}, dict[str, Iterable[int]], "output.0"),
        (Box(value=iter([math.nan])), Box, "output.value.0"),
    ],
)
def test_a_hint_does_not_make_an_output_into_something_else(value, hint, path):
    assert returning(lambda: value, hint).error["details"][0]["field"] == path


@pytest.mark.parametrize(
    ("value", "hint", "expected"),
    [
        (pd.Series({0: 5, 1: 7}), dict[int, int], {"0": 5, "1": 7}),
        (pd.DataFrame({"n": [1], "unsent": [math.nan], "at": [pd.NaT]}), list[Row], [{"n": 1}]),
        ({"values": np.arange(2)}, Vector, {"values": [0, 1]}),
        (np.int64(BIG), Annotated[int, PlainSerializer(str)], str(BIG)),
        (SimpleNamespace(n=7), Row, {"n": 7}),
        ({"a": iter([1])}, dict[str, Iterable[int]], {"a": [1]}),
        ([*pd.DataFrame({"n": [1]}).itertuples(index=False)], None, [[1]]),
    ],
)
def test_only_what_the_hint_lets_through_must_have_json(value, hint, expected):
    assert returning(lambda: value, hint).result() == expected


def test_a_generator_may_change_a_model_and_yield_it_again():
    def rows() -> Iterator[Row]:
        row = Row(n=0)
        for row.n in range(2):
            yield row

    async def async_rows():
        for row in rows():
            yield row

    assert run(rows).result() == run(async_rows).result() == [{"n": 0}, {"n": 1}]


@pytest.mark.parametrize("hint", [pd.DataFrame, pl.DataFrame, list[dict[str, int]]])
def test_a_table_may_be_hinted(hint):
    assert returning(lambda: pd.DataFrame({"n": [1]}), hint).result() == [{"n": 1}]


def failing(error):
    yield 1
    raise error


@pytest.mark.parametrize(
    "error", [ConnectionError("reset"), ValueError("reset"), TypeError("reset")]
)
@pytest.mark.parametrize(
    ("hold", "hint"),
    [(iter, None), (iter, list[int]), (iter, Iterator[int]), *HOLDERS.values()],
)
def test_a_generator_that_raises_is_an_ordinary_failure(hold, hint, error):
    outcome = returning(lambda: hold(failing(error)), hint)
    assert (outcome.error["message"], outcome.retryable) == ("reset", True)
    assert outcome.exception is error


def test_a_generator_step_runs_inside_the_middleware_and_may_ask_to_wait():
    worker, seen = Worker(), []

    @worker.middleware
    @contextmanager
    def around(_ctx, _name):
        seen.append("in")
        yield
        seen.append("out")

    @worker.step
    def pages(wait):
        seen.append("step")
        yield from failing(RetryAfter(wait)) if wait else [1]

    assert (run_step(worker, "pages", 0).result(), seen) == ([1], ["in", "step", "out"])
    assert run_step(worker, "pages", 3).retry_after == 3


def test_a_step_may_be_an_async_generator():
    async def pages(is_broken) -> AsyncIterator[date]:
        yield DAY
        if is_broken:
            raise ConnectionError("reset")

    assert (run(pages, False).result(), run(pages, True).retryable) == (["2026-01-02"], True)


@pytest.mark.parametrize("hold", [iter, lambda items: Box(value=items)])
def test_a_generator_with_no_end_is_refused_at_the_bound_on_size(hold):
    worker = Worker()
    worker.step("it")(lambda: hold(itertools.count()))
    with Harness(worker, max_payload_bytes=1024) as harness:
        assert "over the limit of 1024" in harness.run("it").error["message"]


def test_an_errors_details_and_an_events_data_are_left_out_rather_than_rounded(caplog):
    caplog.set_level("CRITICAL")  # pytest could not report half of a surrogate pair

    def step(ctx):
        ctx.info("cut \ud83d", {"id": BIG})
        raise FatalError("cut \ud83d", "declined", {"id": BIG})

    outcome = run(step)
    assert (outcome.error["message"], outcome.error["code"]) == ("cut \ufffd", "declined")
    assert "id: JavaScript would round" in outcome.error["details"]
    assert "left out" in outcome.events[0]["data"]


def test_the_log_has_no_key_of_a_refused_output(caplog):
    assert "output.private" in run(lambda: {"private": BIG}).error["message"]
    assert ("output.*" in caplog.text, "private" in caplog.text) == (True, False)
