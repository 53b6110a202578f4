"""The Dispatcher, the Client, `send` and `health`, on each store."""

import asyncio
import json
import subprocess
import sys
from collections import Counter
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import pytest

from durable_pools.client import (
    BrokerError,
    Client,
    Dispatcher,
    MalformedReply,
    ReplyTimeout,
    RequestFailed,
    results,
)
from tests.support.sites import on_one_store, on_redis
from tests.support.waiting import until


async def soon(condition):
    return await asyncio.to_thread(until, condition)


@pytest.fixture
async def dispatcher(site):
    async with Dispatcher(**site.settings(), result_concurrency=3) as dispatcher:
        yield dispatcher


@pytest.fixture
async def client(site):
    async with Client(**site.settings(), partition="acme") as client:
        yield client


@asynccontextmanager
async def consuming(dispatcher, handler):
    task = asyncio.create_task(dispatcher.consume_results(handler))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
    assert task.cancelled()


def answer(bus, run_id, seq=0):
    result = {"runId": run_id, "seq": seq, "stepId": f"{run_id}:{seq}", "status": "completed"}
    bus.push_to(bus.shared("results"), json.dumps(result))


def tool(settings, *arguments, **options):
    where = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    command = [Path(sys.executable).with_name("durable-pools"), *arguments, *where]
    return subprocess.run(command, capture_output=True, text=True, **options)


async def test_a_runs_results_keep_their_order_and_other_runs_go_past(dispatcher, bus):
    for run_id, seq in [*(("slow", n) for n in range(8)), ("quick", 0)]:
        answer(bus, run_id, seq)
    handled, passed = [], asyncio.Event()

    async def handle(result):
        if result.step_id == "slow:0":
            await passed.wait()
        handled.append(result.step_id)
        passed.set()

    async with consuming(dispatcher, handle):
        await soon(lambda: len(handled) == 9)
    assert handled == ["quick:0", *(f"slow:{n}" for n in range(8))]
    assert bus.results() == []


async def test_concurrency_is_a_limit_and_what_is_unhandled_goes_back_in_order(dispatcher, bus):
    for number in range(6):
        answer(bus, f"run-{number}")
    started = []

    async def handle(result):
        started.append(result.run_id)
        await asyncio.Event().wait()

    async with consuming(dispatcher, handle):
        await soon(lambda: len(started) >= 3)
    assert len(started) == 3
    assert [result["runId"] for result in bus.results()] == [f"run-{n}" for n in range(6)]


async def test_a_failing_or_malformed_result_is_kept_and_logged(
    dispatcher, bus, caplog, monkeypatch
):
    assert (results.RETRY_DELAYS, results.RETRY_FOR_SECONDS) == ((0.5, 1, 2, 4, 5), 86_400)
    monkeypatch.setattr(results, "RETRY_DELAYS", (0.01,))
    monkeypatch.setattr(results, "RETRY_FOR_SECONDS", 0)
    bus.push_to(bus.shared("results"), '{"runId": 5}')
    answer(bus, "r", 0)
    answer(bus, "r", 1)
    calls = []

    async def handle(result):
        calls.append(result.seq)
        assert result.seq, "the store is down"

    async with consuming(dispatcher, handle):
        await soon(lambda: 1 in calls)
    assert calls == [0, 0, 1]
    assert len(bus.failed_in(bus.shared("results"))) == 2
    assert "gave up on the result of step r:0 of run r" in caplog.text
    assert "lacks a runId" in caplog.text


async def test_results_outlast_their_handlers_outage_and_hold_up_no_other_run(
    dispatcher, bus, monkeypatch
):
    monkeypatch.setattr(results, "RETRY_DELAYS", (0.01,))
    monkeypatch.setattr(results, "_LOOKAHEAD", 2)
    for number in range(12):
        answer(bus, f"failing-{number}")
    answer(bus, "sound")
    tries, handled = Counter(), []

    async def handle(result):
        tries[result.run_id] += 1
        is_back = "sound" in handled and tries[result.run_id] > 20
        assert is_back or result.run_id == "sound", "the store is down"
        handled.append(result.run_id)

    async with consuming(dispatcher, handle):
        await soon(lambda: len(handled) == 13)
    assert (bus.results(), bus.failed_in(bus.shared("results"))) == ([], [])


async def largest_accepted(send, values):
    for value in values:
        with suppress(ValueError):
            await send(value)
            return value
    raise AssertionError("none was accepted")


async def test_what_one_side_accepts_at_a_bound_the_other_does_too(site, launch):
    bounds = {"max_payload_bytes": 2048, "max_payload_depth": 8}
    launch("length,talkative", **bounds)
    found = asyncio.Queue()
    async with Dispatcher(**site.settings(), **bounds) as ours, consuming(ours, found.put):
        texts = ("x" * size for size in range(2048, 0, -1))
        nests = (json.loads("[" * depth + "]" * depth) for depth in range(9, 0, -1))
        for values in (texts, nests):
            value = await largest_accepted(partial(ours.dispatch, "length"), values)
            assert (await found.get()).output == len(value)

        await ours.dispatch("talkative", 1800)
        async with asyncio.timeout(30):
            result = await found.get()
        assert (len(result.output), len(result.events)) == (1800, 2)


async def test_it_sees_its_workers_and_cancels_their_steps(dispatcher, launch, bus, journal):
    launch("hold", instance_id="py-1")
    for run_id in ("first", "second"):
        await dispatcher.dispatch("hold", run_id=run_id)
    await soon(lambda: journal.starts() and bus.listeners() and bus.heartbeats())

    health = await dispatcher.group_health("hold")
    assert (health.depth, health.waiting, health.active) == (2, 1, 1)
    assert [worker.instance_id for worker in health.live_workers] == ["py-1"]
    async with dispatcher.control_events() as events:
        await dispatcher.cancel("first")
        assert (await anext(events))["runId"] == "first"
    assert bus.result("first")["error"]["code"] == "cancelled"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "a*"}, "may not contain"),
        ({"input": float("nan")}, "cannot be written as JSON"),
        ({"input": {"id": 2**60}}, r"input\.id: .* use str\(\)"),
        ({"priority": float("inf")}, "finite"),
        ({"run_id": 5}, "a run id is text"),
    ],
)
@on_one_store
async def test_a_bad_task_is_refused_before_it_is_queued(dispatcher, server, arguments, message):
    with pytest.raises(ValueError, match=message):
        await dispatcher.dispatch(**{"name": "echo"} | arguments)
    assert server.client.dbsize() == 0


@on_redis
async def test_a_full_redis_refuses_new_tasks(dispatcher, server):
    server.client.config_set("maxmemory", 1)
    with pytest.raises(BrokerError, match="maxmemory"):
        await dispatcher.dispatch("echo")


async def test_each_request_gets_its_own_reply_or_a_clear_error(client, bus):
    asking = [asyncio.create_task(client.get_run(name)) for name in ("good", "garbled")]
    await soon(lambda: len(bus.messages("run-request")) == 2)
    good, garbled = bus.messages("run-request")
    assert (good["tenant"], good["body"]) == ("acme", {"kind": "getRunDetail", "runId": "good"})

    bus.reply(good, "{not json")
    bus.reply(garbled, json.dumps({"requestId": garbled["requestId"], "result": 5}))
    bus.reply(good, json.dumps({"requestId": good["requestId"], "result": {"ok": True, "data": 1}}))

    assert await asking[0] == 1
    with pytest.raises(MalformedReply, match="no result or error"):
        await asking[1]
    with pytest.raises(ReplyTimeout, match=r"workerHealth got no reply in 0\.1s"):
        await client.request("workerHealth", 0.1)
    assert len(bus.messages("run-request")) == 3


@asynccontextmanager
async def answering_as_adonis(bus, answers):
    """Gives the bodies of the requests so far. A verb that is not in `answers` is unknown."""
    bodies = []

    async def respond():
        while True:
            for request in bus.messages("run-request")[len(bodies) :]:
                bodies.append(request["body"])
                kind = request["body"]["kind"]
                unknown = {"ok": False, "error": {"message": f"unknown run-request verb: {kind}"}}
                result = {"ok": True, "data": answers[kind]} if kind in answers else unknown
                bus.reply(
                    request, json.dumps({"requestId": request["requestId"], "result": result})
                )
            await asyncio.sleep(0.01)

    async with asyncio.TaskGroup() as tasks:
        responding = tasks.create_task(respond())
        yield bodies
        responding.cancel()


async def test_adonis_is_asked_with_its_own_verbs(client, bus):
    answers = {"getRun": {"id": "r"}, "getCheckpoints": [1], "getRunChildren": [], "signal": None}
    async with answering_as_adonis(bus, answers) as bodies:
        assert await client.get_run("r") == {"run": {"id": "r"}, "timeline": [1], "children": []}
        answers["getRun"] = None
        assert await client.get_run("r") is None

        assert await client.signal("r", "approve", {"by": 1}) is None
        expected = {"kind": "signal", "runId": "r", "signal": "approve", "payload": {"by": 1}}
        assert bodies[-1] == expected | {"token": "approve"}
        with pytest.raises(RequestFailed, match="does not take the request retry") as refusal:
            await client.retry("r")
        assert refusal.value.code == "unsupported"


@on_redis
async def test_events_go_on_after_a_redis_restart(client, bus, server):
    async with client.events() as events:
        waiting = asyncio.create_task(anext(events))
        with server.away():
            await asyncio.sleep(0.3)
        await soon(lambda: bus.tell_tenant("acme", {"type": "run.completed"}))
        assert await waiting == {"type": "run.completed"}


async def test_a_token_is_sent_in_the_tenants_place(site, bus):
    async with Client(**site.settings(), token="acme.c2ln") as client:
        run_id = await client.start_run("flow")
    (start,) = bus.messages("start-run")
    assert start.items() >= {"tenant": "acme.c2ln", "runId": run_id, "input": None}.items()


@pytest.mark.parametrize("step", ["sdk.start", "ours.start"])
@on_redis
def test_a_step_starts_a_run_only_with_the_right_to(launch, bus, server, step):
    options = {"app": "tests.apps.sdk:everything", "partition": "acme"}
    worker = launch(step, **options)
    refused = bus.result(bus.dispatch(step, "child-1", group=f"{step}@acme"))
    assert "allowStartRuns" in refused["error"]["message"]
    worker.kill()
    server.client.acl_log_reset()

    launch(step, tenant=True, **options)
    assert bus.result(bus.dispatch(step, "child-1", group=f"{step}@acme"))["status"] == "completed"
    (start,) = bus.messages("start-run")
    assert (start["tenant"], start["workflow"], start["runId"]) == ("acme", "child", "child-1")


def test_a_step_that_is_rerun_starts_the_same_runs_for_its_own_tenant(launch, bus):
    options = {"app": "tests.apps.sdk:everything", "namespace": "staging", "max_stalls": 1}
    launch("ours.spawn", tenant=True, **options)
    staging = bus.under("durable-staging")
    for group in ("ours.spawn", "ours.spawn@staging"):
        run = staging.dispatch("ours.spawn", ["a", "b", "b"], group=group)
        assert staging.result(run)["status"] == "completed"

    starts = Counter((x["tenant"], x["input"], x["runId"]) for x in staging.messages("start-run"))
    assert set(starts.values()) == {2}
    assert len({run_id for _, _, run_id in starts}) == 6
    assert sorted(start[:2] for start in starts) == [
        (tenant, each) for tenant in ("default", "staging") for each in "abb"
    ]


@on_one_store
async def test_the_later_engines_lists_of_events_and_their_refusals_are_read(site, bus):
    async with Client(**site.settings()) as client, client.events() as events:
        listed = [{"runId": "theirs", "namespace": "acme"}, {"runId": "a"}, {"runId": "b"}]
        bus.redis.publish("durable-control", json.dumps({"kind": "events", "events": listed}))
        assert [await anext(events), await anext(events)] == listed[1:]

        asking = asyncio.create_task(client.retry("r"))
        (request,) = await soon(lambda: bus.messages("run-request"))
        result = {"ok": False, "error": {"message": "no", "code": "unsupported-request"}}
        bus.reply(request, json.dumps({"requestId": request["requestId"], "result": result}))
        with pytest.raises(RequestFailed) as refusal:
            await asking
        assert refusal.value.code == "unsupported"


def test_send_prints_results_and_leaves_an_engines_queue_alone(launch, bus, site):
    answer(bus, "the-engines")
    launch("echo,fatal", concurrency=8)

    one = tool(site.settings(), "send", "echo", "--input", '{"a": "é"}')
    many = tool(site.settings(), "send", "echo", "--count", "250")
    failed = tool(site.settings(), "send", "fatal")

    assert json.loads(one.stdout) == {"status": "completed", "output": {"a": "é"}}
    assert "250 completed, 0 failed" in many.stdout
    assert "p95 " in many.stdout
    assert (failed.returncode, json.loads(failed.stdout)["error"]["message"]) == (1, "bad input")
    assert [result["runId"] for result in bus.results()] == ["the-engines"]


async def test_no_input_is_not_the_same_as_null(dispatcher, launch, bus, site):
    launch("with-default")
    await dispatcher.dispatch("with-default", run_id="absent")
    await dispatcher.dispatch("with-default", None, run_id="null")
    sent = json.loads(tool(site.settings(), "send", "with-default").stdout)
    assert [x["output"] for x in (bus.result("absent"), bus.result("null"), sent)] == [10, None, 10]


@on_one_store
async def test_a_runs_input_that_javascript_would_round_is_refused(client):
    with pytest.raises(ValueError, match=r"input\.id: .* use str\(\)"):
        await client.start_run("notify", {"id": 2**60})


@on_redis  # postgres/test_client.py has this and more
def test_send_and_health_say_when_nobody_serves_a_queue(site):
    assert "--input is not JSON" in tool(site.settings(), "send", "echo", "--input", "{a}").stderr
    late = tool(site.settings(), "send", "echo", "--timeout", "100ms")
    assert (late.returncode, "got no result in 0.1s" in late.stderr) == (1, True)

    _, row = tool(site.settings(), "health").stdout.splitlines()
    assert row.split() == ["echo", "1", "1", "0", "0", "0", "no", "worker"]
    assert json.loads(tool(site.settings(), "health", "echo", "--json").stdout)[0]["depth"] == 1
