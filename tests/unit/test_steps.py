"""The step author's API, through `run_step`."""

import asyncio
import math
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import date

import pytest
from pydantic import BaseModel, ConfigDict, Field

from durable_pools import StepContext, Worker
from durable_pools.concurrency import Adaptive
from durable_pools.errors import HandlerMissing, StartupError
from durable_pools.testing import arun_step, run_step


class Line(BaseModel):
    quantity: int


class Settlement(BaseModel):
    model_config = ConfigDict(strict=True)
    due: date
    lines: list[Line]


class Receipt(BaseModel):
    total_cents: float = Field(alias="totalCents")
    extra: dict = {}


def run(function, value=None, timeout=None, **options):
    worker = Worker()
    assert worker.step("it", timeout=timeout)(function) is function
    return run_step(worker, "it", value, **options)


def charge(order: Settlement) -> Receipt:
    return Receipt(totalCents=order.due.day * order.lines[0].quantity)


def test_typed_input_is_parsed_and_typed_output_uses_its_aliases():
    outcome = run(charge, {"due": "2026-01-03", "lines": [{"quantity": 2}]})
    assert (outcome.status, outcome.output) == ("completed", {"totalCents": 6, "extra": {}})


def test_input_of_the_wrong_type_fails_for_good_and_names_the_field():
    outcome = run(charge, {"due": "2026-01-03", "lines": [{"quantity": "many"}]})
    assert outcome.error["message"].startswith("invalid input for it: input.lines.0.quantity: ")
    assert (outcome.error["code"], outcome.retryable) == ("invalid_input", False)


def test_output_of_the_wrong_type_fails_for_good_and_names_the_field():
    def step() -> Receipt:
        return {}

    assert "output.totalCents: Field required" in run(step).error["message"]


def test_a_validation_error_inside_the_step_is_an_ordinary_failure():
    assert run(lambda: Line(quantity="x")).retryable


@pytest.mark.parametrize("typed", [True, False])
@pytest.mark.parametrize(
    "fields", [{"totalCents": math.nan}, {"totalCents": 1, "extra": {"x": math.inf}}]
)
def test_nan_inside_a_model_is_refused_and_not_turned_into_null(fields, typed):
    def step():
        return Receipt(**fields)

    if typed:
        step.__annotations__["return"] = Receipt
    outcome = run(step)
    assert (outcome.status, outcome.retryable) == ("failed", False)


def test_common_python_values_become_json():
    @dataclass
    class Point:
        x: int

    assert run(lambda: [date(2026, 1, 2), Point(1), {3}]).output == ["2026-01-02", {"x": 1}, [3]]


def only_context(context: "StepContext"):
    return context.attempt


def by_keyword(value, *, ctx):
    return value + ctx.attempt


async def echo_later(value):
    return value


@pytest.mark.parametrize(
    ("function", "output"),
    [
        (lambda: 0, 0),
        (lambda value: value, 10),
        (lambda value, anything: anything.attempt, 2),
        (lambda ctx, value: value - ctx.attempt, 8),
        (lambda value, factor=3: value * factor, 30),
        (lambda value: echo_later(value), 10),
        (only_context, 2),
        (by_keyword, 12),
    ],
)
def test_a_step_gets_what_its_signature_asks_for(function, output):
    assert run(function, 10, attempt=2).output == output


def test_a_step_that_cannot_be_called_or_checked_is_refused_at_the_start():
    def unknown(value: asyncio.Lock): ...

    with pytest.raises(StartupError, match="takes 'third', but a step gets only"):
        run(lambda value, ctx, third: None)
    with pytest.raises(StartupError, match=r"type that cannot be checked.*Lock"):
        run(unknown)
    with pytest.raises(HandlerMissing, match="no step nope"):
        run_step(Worker(), "nope")


async def test_the_lifespan_surrounds_the_step_unless_a_state_is_given():
    seen = []

    @asynccontextmanager
    async def lifespan():
        seen.append("open")
        yield "real"
        seen.append("closed")

    worker = Worker(lifespan=lifespan)
    worker.step("state")(lambda ctx: ctx.state)

    assert (await arun_step(worker, "state", state="fake")).output == "fake"
    assert seen == []
    assert (await arun_step(worker, "state")).output == "real"
    assert seen == ["open", "closed"]


def test_events_and_progress_are_returned_and_bad_data_does_not_fail_the_step():
    def step(ctx):
        ctx.debug("d")
        ctx.warn("w", object())
        ctx.error("e")
        ctx.sub("part", "skipped")
        ctx.progress(0.5)
        return ctx.draining

    outcome = run(step, draining=True)
    assert [event["level"] for event in outcome.events] == ["debug", "warn", "error", "warn"]
    assert "left out" in outcome.events[1]["data"]
    assert (outcome.progress, outcome.output) == ([0.5], True)


def test_a_timeout_applies():
    async def forever():
        await asyncio.Event().wait()

    outcome = run(forever, timeout=0.01)
    assert (outcome.error["code"], outcome.retryable) == ("timeout", True)


def test_an_exception_that_cannot_be_printed_is_still_a_result():
    class Rude(Exception):
        def __str__(self):
            raise RuntimeError

    def step():
        raise Rude

    assert "Rude" in run(step).error["message"]


@pytest.mark.parametrize("name", ["", "a b", "a*", "a@b", "a,b", "a\u00a0b", "twice"])
def test_a_step_name_that_would_not_stay_text_or_is_taken_is_refused(name):
    worker = Worker()
    worker.step("twice")(print)
    with pytest.raises(ValueError, match="step"):
        worker.step(name)(print)


@pytest.mark.parametrize(
    ("option", "resolved"),
    [
        (4.9, 4),
        ("adaptive", Adaptive(1, 32, 1, 85, None, 2000)),
        ({"mode": "adaptive", "min": 2, "cpuCeilingPct": 90}, Adaptive(2, 32, 2, 85, 90)),
        ({"mode": "adaptive", "tick_ms": 500}, Adaptive(tick_ms=500)),
    ],
)
def test_the_three_forms_of_concurrency(option, resolved, recwarn):
    assert Worker(concurrency=option).concurrency == resolved
    assert not recwarn


@pytest.mark.parametrize(
    ("option", "resolved"),
    [
        (0, 1),
        (math.nan, 1),
        (math.inf, 1),
        ({"min": 0}, Adaptive()),
        ({"max": math.nan}, Adaptive()),
        ({"start": 99}, Adaptive(start=32)),
        ({"min": 8, "max": 4}, Adaptive(8, 8, 8)),
        ({"tickMs": 0.5}, Adaptive()),
        ({"ramCeilingPct": 0}, Adaptive()),
        ({"cpuCeilingPct": -1}, Adaptive()),
    ],
)
def test_a_number_out_of_range_falls_back_with_a_warning(option, resolved):
    with pytest.warns(UserWarning, match="out of range") as caught:
        assert Worker(concurrency=option).concurrency == resolved
    assert len(caught) == 1


@pytest.mark.parametrize("option", ["fast", {"mode": "fixed"}, {"maximum": 3}])
def test_a_concurrency_of_no_known_form_is_refused(option):
    with pytest.raises(ValueError, match="concurrency"):
        Worker(concurrency=option)
