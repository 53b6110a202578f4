"""The shapes that real steps have: decorated, callable, oddly typed, and raising anything."""

from __future__ import annotations

import asyncio
import functools
import math
import sys
import threading
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from uuid import UUID

import numpy as np
import pytest
from pydantic import BaseModel

from durable_pools import FatalError, RetryAfter, StepContext, Worker
from durable_pools.errors import StartupError
from durable_pools.testing import Harness, run_step
from tests.unit.test_steps import run


class Order(BaseModel):
    cents: int


def decorator(call, is_async=False):
    """`call` says how the wrapper calls the function."""

    def decorate(function):
        def wrapper(*args, **kwargs):
            return call(function, args, kwargs)

        async def async_wrapper(*args, **kwargs):
            return await call(function, args, kwargs)

        return functools.wraps(function)(async_wrapper if is_async else wrapper)

    return decorate


def by_default(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        if len(args) < 2:
            kwargs.setdefault("session", "db")
        return function(*args, **kwargs)

    return wrapper


def with_its_own_signature(function):
    @functools.wraps(function)
    def wrapper(data):
        return function(data, session="db")

    return wrapper


def if_none_is_given(function):
    @functools.wraps(function)
    def wrapper(order, session=None):
        return function(order, session=session or "db")

    return wrapper


def injecting(**values):
    return lambda function: functools.wraps(function)(lambda *a, **k: function(*a, **values | k))


def positional(order: Order, session):
    return [order.cents, session]


def keyword(order: Order, *, session):
    return [order.cents, session]


async def awaited(order: Order, session):
    return [order.cents, session]


def as_keyword(function, args, kwargs):
    return function(*args, session="db", **kwargs)


SUPPLIERS = [
    decorator(as_keyword),
    by_default,
    with_its_own_signature,
    if_none_is_given,
    injecting(session="db"),
]


@pytest.mark.parametrize("function", [positional, keyword, awaited])
@pytest.mark.parametrize("supply", SUPPLIERS)
def test_a_decorator_supplies_its_own_parameter(supply, function):
    assert run(supply(function), {"cents": 5}).result() == [5, "db"]


@pytest.mark.parametrize(
    "step",
    [
        decorator(lambda f, args, kwargs: f(*args, "db", **kwargs))(positional),
        decorator(as_keyword, is_async=True)(awaited),
        decorator(lambda f, args, kwargs: f(*args, **kwargs))(by_default(keyword)),
        decorator(lambda f, args, kwargs: f("db", *args))(
            lambda session, order: [order["cents"], session]
        ),
        decorator(as_keyword)(lambda order, session, ctx: [order["cents"] * ctx.attempt, session]),
    ],
)
def test_other_ways_to_supply_it(step):
    assert run(step, {"cents": 5}).result() == [5, "db"]


def by_type(_, job: StepContext):
    return job.run_id


@pytest.mark.parametrize("step", [lambda _, ctx: ctx.run_id, lambda _, *, ctx: ctx.run_id, by_type])
def test_under_a_decorator_the_context_goes_to_a_parameter_that_is_named_or_typed_for_it(step):
    passing = decorator(lambda f, args, kwargs: f(*args, **kwargs))
    assert run(passing(step)).result() == "test-run"


def test_under_a_decorator_no_other_parameter_gets_the_context():
    passing = decorator(lambda f, args, kwargs: f(*args, **kwargs))
    message = run(passing(lambda value, context: None)).error["message"]
    assert "missing 1 required positional argument: 'context'" in message


class Pricer:
    class Price(BaseModel):
        euros: float

    def __call__(self, order: Order, rate: float = 1) -> Price:
        return self.Price(euros=order.cents * rate / 100)


@pytest.mark.parametrize("step", [Pricer(), Pricer().__call__, functools.partial(Pricer(), rate=1)])
def test_a_callable_objects_hints_are_found(step):
    assert run(step, {"cents": 50}).result() == {"euros": 0.5}


class Unfinished(BaseModel):
    part: Absent  # noqa: F821


@pytest.mark.parametrize("hint", ["Absent", "Unfinished", "asyncio.Absent", "list[Absent]"])
def test_a_type_that_really_cannot_be_checked_is_refused_by_name(hint):
    def step(value): ...

    step.__annotations__["value"] = hint
    with pytest.raises(StartupError, match=r"step it has a type that cannot be checked.*Absent"):
        run(step)


class Colour(Enum):
    RED = "red"


@dataclass
class Scores:
    values: object


@pytest.mark.parametrize(
    ("value", "hint", "expected"),
    [
        ({date(2026, 1, 2): 7}, "dict[date, int]", {"2026-01-02": 7}),
        ([{Colour.RED: {Decimal("1.5"): 1}}], "list[dict]", [{"red": {"1.5": 1}}]),
        ({UUID(int=0): 1}, "dict[UUID, int]", {str(UUID(int=0)): 1}),
        (np.array([[1, 2], [3, 4]]), "list[list[int]]", [[1, 2], [3, 4]]),
        (np.array([0.5], dtype=np.float32), "np.ndarray", [0.5]),
        ({"top": np.int64(3), "ok": np.bool_(True)}, "dict", {"top": 3, "ok": True}),
        ({np.int64(1): np.array([2])}, "dict", {"1": [2]}),
        (Scores(np.arange(2)), "Scores", {"values": [0, 1]}),
        (np.array([math.nan]), "list[float]", None),
        ({date(2026, 1, 2): np.array([math.inf])}, "dict", None),
        (Scores(np.array([math.nan])), "Scores", None),
    ],
)
@pytest.mark.parametrize("is_hinted", [True, False])
def test_an_output_is_the_same_json_with_and_without_a_hint(value, hint, expected, is_hinted):
    def step():
        return value

    step.__annotations__ = {"return": hint} if is_hinted else {}
    outcome = run(step)
    assert (outcome.output, outcome.error is None) == (expected, expected is not None)


def exception_with(**members):
    return type("Odd", (Exception,), members)("odd")


def explode(*_):
    raise SystemExit


@pytest.mark.parametrize("is_async", [True, False])
@pytest.mark.parametrize(
    ("error", "message"),
    [
        (KeyError("title"), "KeyError: 'title'"),
        (ValueError("no title"), "no title"),
        (ValueError(), "ValueError"),
        (SystemExit(3), "SystemExit: 3"),
        (GeneratorExit(), "GeneratorExit"),
        (KeyboardInterrupt(), "KeyboardInterrupt"),
        (asyncio.CancelledError(), "CancelledError"),
        (StopIteration(), "coroutine raised StopIteration"),
        (exception_with(__getattr__=lambda _, name: {}[name]), "odd"),
        (exception_with(__getattr__=explode), "odd"),
        (exception_with(__str__=explode), "Odd: <exception str() failed>"),
        (exception_with(__bool__=lambda _: False), "odd"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_whatever_is_raised_gives_one_retryable_result(error, message, is_async, caplog):
    def step():
        raise error

    async def async_step():
        raise error

    caplog.set_level("ERROR")  # pytest's own handler could not format these
    outcome = run(async_step if is_async else step)
    assert (outcome.error["message"], outcome.retryable) == (message, True)
    assert "code" not in outcome.error


async def in_a_group(*errors):
    async def fail(error):
        raise error

    async with asyncio.TaskGroup() as group:
        for error in errors:
            group.create_task(fail(error))


def test_a_task_group_passes_on_a_fatal_error_a_wait_and_an_exit():
    fatal = run(lambda: in_a_group(ValueError(), FatalError("no card", "declined")))
    assert fatal.error == {"message": "no card", "code": "declined", "retryable": False}
    assert run(lambda: in_a_group(RetryAfter(2), RetryAfter(5))).retry_after == 5
    assert run(lambda: in_a_group(SystemExit())).retryable


async def test_an_exit_in_a_task_does_not_stop_a_loop_that_is_not_ours():
    async def leave():
        sys.exit("x")

    worker = Worker()
    worker.step("it")(lambda: gathered(leave))
    async with Harness(worker) as harness:
        assert (await harness.arun("it")).error["message"] == "SystemExit: x"


async def gathered(child):
    await asyncio.gather(child())


def test_each_step_starts_from_a_copy_of_the_lifespans_context():
    variable = ContextVar("variable", default="default")

    @asynccontextmanager
    async def lifespan():
        variable.set("from the lifespan")
        yield

    worker = Worker(lifespan=lifespan)
    worker.step("it")(lambda: variable.set("from a step").old_value)
    with Harness(worker) as harness:
        assert [harness.run("it").output for _ in range(2)] == 2 * ["from the lifespan"]


@pytest.mark.parametrize("is_async", [True, False])
def test_middleware_surrounds_a_step_on_its_own_thread_and_sees_what_it_raises(is_async):
    worker, seen = Worker(), []

    @worker.middleware
    @asynccontextmanager
    async def outer(ctx, name):
        seen.append((name, ctx.run_id))
        yield

    @worker.middleware
    @contextmanager
    def inner(_ctx, _name):
        seen.append(threading.get_ident())
        try:
            yield
        except TimeoutError:
            raise RetryAfter(3) from None

    def step():
        seen.append(threading.get_ident())
        raise TimeoutError

    async def async_step():
        step()

    worker.step("it")(async_step if is_async else step)
    assert run_step(worker, "it").retry_after == 3
    assert seen == [("it", "test-run"), seen[2], seen[2]]


def test_middleware_that_lacks_its_decorator_is_refused():
    def bare(_ctx, _name):
        yield

    with pytest.raises(ValueError, match="under @contextmanager"):
        Worker(middleware=[bare])
