"""Each member of a batch gets its own output, and nothing of another's."""

import asyncio
from contextlib import suppress

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pydantic import BaseModel

from durable_pools import Worker
from durable_pools.testing import Harness
from tests.unit.test_harness import run_many


def batch(function, **options):
    worker = Worker()
    worker.batch("it", **options)(function)
    return worker


def outputs(function, inputs):
    return [each.output for each in run_many(batch(function), inputs)]


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_a_table_gives_one_row_to_each_member(library, count):
    def step(values):
        return library.DataFrame({"n": values, "half": [n / 2 for n in values]})

    assert outputs(step, range(count)) == [{"n": n, "half": n / 2} for n in range(count)]


@pytest.mark.parametrize(
    "make",
    [
        lambda values: pd.Series(values, [f"id-{n}" for n in values]),
        lambda values: pd.Series(values).sort_values(),
        lambda values: pd.DataFrame({"key": values, "n": values}).groupby("key").n.sum(),
        pl.Series,
        np.array,
        iter,
        lambda values: dict(enumerate(values)).values(),
    ],
)
def test_each_member_gets_the_item_in_its_own_place(make):
    assert outputs(lambda values: make(values), [3, 1, 2]) == [3, 1, 2]


def test_one_members_bad_output_fails_it_alone():
    def step(values):
        return pd.DataFrame({"x": [1.0, None, 3.0], "at": pd.to_datetime(["2026", "2026", None])})

    first, second, third = run_many(batch(step), range(3))
    assert first.output == {"x": 1, "at": "2026-01-01T00:00:00"}
    assert "output.x: NaN" in second.error["message"]
    assert "output.at: NaT" in third.error["message"]


class Lying(list):
    def __len__(self):
        return 4


class Columns:
    def __len__(self):
        return 4

    def __iter__(self):
        return iter("abcd")


@pytest.mark.parametrize("output", [Lying("abcde"), Columns(), np.array(4), frozenset("abcd")])
def test_every_member_ends_whatever_is_returned(output):
    outcomes = run_many(batch(lambda values: output), range(4))
    assert [each.error["code"] for each in outcomes] == 4 * ["invalid_output"]


def test_every_member_ends_after_a_fault_outside_the_function(monkeypatch):
    monkeypatch.setattr("durable_pools.runner.batches.BatchContext", lambda *_: 1 / 0)
    outcomes = run_many(batch(lambda values: values), range(3))
    assert [each.error["message"] for each in outcomes] == 3 * ["division by zero"]


def test_every_member_ends_when_middleware_swallows_the_exception():
    worker = batch(lambda values: [1 / n for n in values])
    worker.middleware(lambda _ctx, _name: suppress(ZeroDivisionError))
    assert [each.output for each in run_many(worker, [1, 0, 2])] == [1, None, 0.5]


class Row(BaseModel):
    n: int


def scaling_dicts(rows):
    for row in rows:
        row["n"] *= 100
    return [row["n"] + 0 / row["n"] for row in rows]


def scaling_models(rows: list[Row]):
    for row in rows:
        row.n *= 100
    return [row.n + 0 / row.n for row in rows]


@pytest.mark.parametrize("step", [scaling_dicts, scaling_models])
def test_each_call_has_fresh_inputs(step):
    assert outputs(step, [{"n": n} for n in (1, 1, 0, 1)]) == [100, 100, None, 100]


def test_an_output_is_taken_before_the_next_call_reuses_its_buffer():
    buffer = np.zeros((2, 1))

    async def step(values):
        buffer[:, 0] = values
        return list(buffer)

    assert outputs(step, [1, 2, 3, 4]) == [[1], [2], [3], [4]]


def test_a_calls_id_stands_for_exactly_its_members():
    ids = {}

    def step(values, ctx):
        ids.setdefault(tuple(values), set()).add(ctx.step_id)
        assert (ctx.run_id == ctx.steps[0].run_id) == (len(values) == 1)
        return [1 / n for n in values]

    for _ in range(2):
        outputs(step, [0, 1, 2, 3])
    assert [*ids] == [(0, 1, 2, 3), (0, 1), (0,), (1,), (2, 3)]
    assert sum(map(len, ids.values())) == len(set().union(*ids.values())) == 5


async def together(worker, contexts):
    async with Harness(worker) as harness:
        calls = (
            harness.arun("it", n, run_id=f"run-{n}", context=each)
            for n, each in enumerate(contexts)
        )
        return await asyncio.gather(*calls)


@pytest.mark.parametrize(
    "read", [lambda context, key: context[key], lambda context, key: context.get(key)]
)
async def test_no_member_is_run_with_anothers_context(read):
    calls = []

    def step(values, ctx):
        calls.append(dict(ctx.context))
        return [read(ctx.context, "tenant")] * len(values)

    outcomes = await together(batch(step), [{"tenant": t, "region": "eu"} for t in "aabc"])
    assert [each.output for each in outcomes] == [*"aabc"]
    assert calls[0] == {"region": "eu"}


def test_what_a_call_says_is_stored_in_no_run_unless_it_has_only_one(caplog):
    def step(values, ctx):
        ctx.info(f"about {values}")
        ctx.progress(values)
        return values

    caplog.set_level("INFO")
    mixed, (alone,) = run_many(batch(step), "ab"), run_many(batch(step), "c")
    assert [(each.events, each.progress) for each in mixed] == 2 * [([], [])]
    assert (alone.events[0]["message"], alone.progress) == ("about ['c']", [["c"]])
    assert "about ['a', 'b']" in caplog.text


def test_only_the_member_that_hangs_times_out():
    async def step(values):
        if "hang" in values:
            await asyncio.Event().wait()
        return values

    outcomes = run_many(batch(step, timeout=0.2), ["a", "hang", "b"])
    assert [each.output for each in outcomes] == ["a", None, "b"]


def test_an_exception_that_members_share_is_no_longer_for_the_last_than_for_the_first():
    worker = batch(lambda values: [KeyError("gone")] * len(values), max_size=512)
    stacks = {each.error["stack"] for each in run_many(worker, range(512))}
    assert len(stacks) == 1
