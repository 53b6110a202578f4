"""`durable_pools.testing`: many steps in one lifespan, and flow control with no Redis."""

import asyncio
import traceback
from contextlib import asynccontextmanager

import numpy as np
import pytest

from durable_pools import FatalError, Limit, RetryAfter, Worker
from durable_pools.errors import StartupError
from durable_pools.testing import Harness, StepFailed, run_step


def run_many(worker, inputs, **settings):
    with Harness(worker, **settings) as harness:
        return harness.run_many("it", inputs)


def test_many_steps_share_one_lifespan():
    seen = []

    @asynccontextmanager
    async def lifespan():
        seen.append("open")
        yield 10
        seen.append("closed")

    worker = Worker(lifespan=lifespan)
    worker.step("it")(lambda value, ctx: value * ctx.state)
    with Harness(worker) as harness:
        assert [harness.run("it", n).output for n in (1, 2)] == [10, 20]
    assert seen == ["open", "closed"]


def test_a_lifespan_that_fails_is_raised():
    worker = Worker(lifespan=lambda: 1 / 0)
    worker.step("it")(print)
    with pytest.raises(StartupError, match="ZeroDivisionError"), Harness(worker):
        pass


def test_result_raises_the_steps_own_exception_with_its_traceback():
    worker = Worker()
    worker.step("slow", timeout=0.01)(lambda: asyncio.sleep(60))

    @worker.step
    def divide(value):
        return 1 / value

    with pytest.raises(ZeroDivisionError) as raised:
        run_step(worker, "divide", 0).result()
    assert traceback.extract_tb(raised.tb)[-1].name == "divide"
    with pytest.raises(StepFailed, match="time"):
        run_step(worker, "slow").result()


def test_a_backlog_keeps_to_a_rate_and_pays_for_its_charges_on_a_simulated_clock():
    worker, tokens = Worker(), Limit("tokens", rate="100/m")
    limits = [Limit("calls", rate="2/s"), tokens]
    worker.step("it", limits=limits)(lambda cost, ctx: ctx.charge(tokens, cost))
    outcomes = run_many(worker, [1, 1, 250, 1])
    assert [each.started_at for each in outcomes] == [0, 0, 1.04, 122.4]
    assert outcomes[2].charges == {"tokens": 250}


def test_a_backlog_keeps_to_a_limits_concurrency():
    worker, running, most = Worker(concurrency=8), set(), []

    @worker.step("it", limits=[Limit("api", concurrency=3)])
    async def step(value):
        running.add(value)
        await asyncio.sleep(0)
        most.append(len(running))
        running.remove(value)

    run_many(worker, range(10))
    assert max(most) == 3


@pytest.mark.parametrize(("limits", "next_start"), [([], 0), ([Limit("api")], 30)])
def test_retry_after_puts_a_step_off_and_pauses_its_limits(limits, next_start):
    worker, replies = Worker(), iter([429, 429, 200, 200])

    @worker.step("it", limits=limits)
    def step():
        if next(replies) == 429:
            raise RetryAfter(30)

    alone = run_step(worker, "it")
    assert (alone.status, alone.retry_after, alone.error) == ("deferred", 30, None)
    assert [each.started_at for each in run_many(worker, [1, 2])] == [30, next_start]


def test_a_step_that_is_always_put_off_fails_after_the_total():
    worker = Worker()

    @worker.step("it")
    def step():
        raise RetryAfter(1000)

    (outcome,) = run_many(worker, [1])
    assert (outcome.error["code"], outcome.retryable) == ("retry_after_exceeded", True)
    assert outcome.started_at == 3000


def test_a_backlog_starts_in_its_fair_order():
    worker = Worker()
    worker.step("it", fair_by="customer.id")(lambda: None)
    outcomes = run_many(worker, [{"customer": {"id": key}} for key in "aaab"])
    assert [each.start_order for each in outcomes] == [0, 2, 3, 1]


def test_a_batch_is_split_until_the_guilty_input_fails_alone():
    worker, calls = Worker(), []

    @worker.batch("it", max_size=4)
    async def invert(values: list[float]) -> np.ndarray:
        calls.append(values)
        if 0 in values:
            raise FatalError("zero")
        return 1 / np.array(values)

    outcomes = run_many(worker, [1, 2, 0, 4, "x", 5])
    assert [each.output for each in outcomes] == [1, 0.5, None, 0.25, None, 0.2]
    assert calls == [[1, 2, 0, 4], [1, 2], [0, 4], [0], [4], [5]]
    assert (outcomes[2].retryable, run_step(worker, "it", 4).output) == (False, 0.25)


def test_a_batchs_context_has_each_inputs_own_and_shares_out_its_charge():
    worker = Worker()

    @worker.batch("it")
    def step(values, ctx):
        ctx.steps[1].info("one")
        ctx.charge("tokens", 10)
        return (each.run_id for each in ctx.steps)

    outcomes = run_many(worker, "abc")
    assert [len(each.events) for each in outcomes] == [0, 1, 0]
    assert [each.charges["tokens"] for each in outcomes] == [3, 3, 4]
    assert outcomes[2].output == "test-run-2"


def test_a_batch_that_asks_to_wait_is_not_split():
    worker, calls = Worker(), []

    @worker.batch("it")
    def step(values):
        calls.append(len(values))
        if len(calls) == 1:
            raise RetryAfter(5)
        return values

    assert [each.started_at for each in run_many(worker, "abc")] == [5, 5, 5]
    assert calls == [3, 3]


@pytest.mark.parametrize("output", [None, "ab", {"a": 1, "b": 2}, [1, 2, 3]])
def test_a_batch_that_does_not_return_an_output_for_each_input_fails_for_good(output):
    worker = Worker()
    worker.batch("it")(lambda values: output)
    assert {each.error["code"] for each in run_many(worker, "ab")} == {"invalid_output"}


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: Worker().batch(max_size=0), "max_size is a whole number from 1"),
        (lambda: Worker().batch(max_wait="1s"), "max_wait is a number of seconds"),
        (lambda: Limit("api", rate="20 per second"), "as in 20/s"),
        (lambda: Limit("api", concurrency=0), "concurrency is a whole number"),
        (lambda: Limit("a b*"), "the limit name"),
        (lambda: Worker().step(limits=["api"]), "a list such as"),
    ],
)
def test_a_bad_declaration_is_refused_with_the_right_form(define, message):
    with pytest.raises(ValueError, match=message):
        define()


def test_a_batch_that_is_typed_for_one_input_is_refused_at_the_start():
    worker = Worker()

    @worker.batch
    def embed(text: str): ...

    with pytest.raises(StartupError, match="a batch takes a list"):
        run_step(worker, "embed")
