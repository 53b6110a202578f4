"""Redis restarts, freezes, fills up and goes silent."""

import asyncio
import signal

import psutil
import pytest

from durable_pools.queues.jobs import Action, ClaimRequest, LeaseOutcome, Message, Settlement
from durable_pools.queues.layouts import layout_of
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.redis.backend import REDIS_TRANSPORTS
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.wire.messages import Kind
from durable_pools.wire.names import Address
from tests.support.proxy import Proxy
from tests.support.sites import on_redis
from tests.support.waiting import throughout, until
from tests.support.workers import LEASE

pytestmark = on_redis


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as proxy:
        yield proxy


@pytest.mark.parametrize("outage", ["away", "frozen"])
def test_an_outage_longer_than_the_lease_repeats_nothing(launch, bus, journal, server, outage):
    worker = launch("hold", concurrency=2)
    ends_during, ends_after = bus.dispatch("hold", "during"), bus.dispatch("hold")
    until(lambda: journal.starts() == 2)
    launch("hold").ready()
    supervisor = psutil.Process(worker.process.pid)

    with getattr(server, outage)():
        journal.open("during")
        until(lambda: not worker.is_ready)
        cpu_before = sum(supervisor.cpu_times()[:2])
        throughout(2 * LEASE, lambda: worker.get("/healthz")[0] == 200, every=0.5)
        assert sum(supervisor.cpu_times()[:2]) - cpu_before < LEASE  # it is not spinning

    assert bus.result(ends_during)["status"] == "completed"
    throughout(2.5 * LEASE, lambda: journal.starts() == 2)
    until(lambda: bus.listeners() == 2)
    bus.cancel(ends_after)
    assert bus.result(ends_after)["error"]["code"] == "cancelled"
    # Apart from the lines for the start and the end of each step:
    assert sum('"durable_pools.steps"' not in line for line in worker.log.splitlines()) < 10


def test_a_job_that_was_swept_but_not_taken_is_not_run_again(launch, bus, journal, proxy):
    launch("hold", port=proxy.port)
    run = bus.dispatch("hold")
    until(journal.starts)
    launch("hold")
    bus.dispatch("hold", "never")  # keeps the peer too busy to take what it sweeps
    until(lambda: journal.starts() == 2)

    proxy.block()
    until(lambda: bus.waiting("hold") == 1)
    journal.open()
    proxy.unblock()

    assert bus.result(run)["status"] == "completed"
    assert (journal.starts(run), bus.waiting("hold")) == (1, 0)


def test_a_job_that_another_worker_took_yields_one_result(launch, bus, journal):
    sleeper = launch("hold")
    run = bus.dispatch("hold")
    until(journal.starts)
    launch("hold").ready()

    sleeper.signal(signal.SIGSTOP)
    until(lambda: journal.starts() == 2)
    sleeper.signal(signal.SIGCONT)
    until(lambda: "another worker has it" in sleeper.log)
    journal.open()
    sleeper.signal()

    assert sleeper.exit_code() == 0
    assert bus.result(run)["status"] == "completed"


def test_an_old_result_does_not_settle_a_new_job_with_the_same_id(launch, bus, journal, server):
    worker = launch("hold", concurrency=2, lease_duration="10m")
    old = bus.dispatch("hold", "old")
    until(journal.starts)
    server.client.flushall()
    server.client.script_flush()
    new = bus.dispatch("hold", "new")
    until(lambda: journal.starts() == 2)

    journal.open("old")

    until(lambda: "has lost job" in worker.log and bus.results())
    assert ([result["runId"] for result in bus.results()], bus.active("hold")) == ([old], 1)
    journal.open("new")
    assert bus.result(new)["status"] == "completed"


def test_a_claim_whose_reply_is_lost_orphans_nothing(launch, bus, journal, proxy):
    launch("echo", port=proxy.port, lease_duration="10m").ready()
    proxy.lose_reply_with = b"needle"

    run = bus.dispatch("echo", "needle")

    assert bus.result(run)["output"] == "needle"
    assert proxy.lose_reply_with is None
    assert journal.starts() == 1


def test_a_settlement_whose_reply_is_lost_publishes_once(launch, bus, journal, proxy):
    worker = launch("hold", port=proxy.port, lease_duration="10m")
    run = bus.dispatch("hold")
    until(lambda: journal.starts() and worker.is_ready)
    proxy.lose_reply_to = b"$8\r\ncomplete\r\n"

    journal.open()

    until(lambda: "Redis is back" in worker.log)
    worker.signal()
    assert worker.exit_code() == 0
    assert bus.result(run)["status"] == "completed"


def test_with_redis_down_at_the_start_it_waits_and_is_not_ready(launch, bus, server, proxy):
    proxy.block()
    worker = launch("echo", port=proxy.port)
    until(lambda: worker.get("/readyz") == (503, "not connected to Redis\n"))
    until(lambda: "cannot be reached" in worker.log)
    proxy.unblock()
    assert bus.result(bus.dispatch("echo", 1))["output"] == 1


def test_a_draining_worker_keeps_its_results_until_redis_is_back(launch, bus, journal, server):
    worker = launch("hold", drain_timeout="60s")
    run = bus.dispatch("hold")
    until(journal.starts)

    with server.away():
        worker.drain()
        journal.open()
        throughout(2 * LEASE, lambda: worker.process.poll() is None)

    assert (bus.result(run)["status"], worker.exit_code()) == ("completed", 0)


def test_sigterm_with_redis_down_ends_and_says_what_was_left(launch, bus, journal, server):
    worker = launch("hold", drain_timeout="1s")
    bus.dispatch("hold")
    until(journal.starts)

    with server.away():
        worker.drain()
        journal.open()
        assert worker.exit_code() == 1

    assert "Redis did not take back 1 jobs" in worker.log


def test_half_open_connections_are_noticed_and_replaced(launch, bus, journal, proxy):
    launch("hold,echo", port=proxy.port, lease_duration="6s")
    held = bus.dispatch("hold")
    until(lambda: journal.starts() and bus.listeners())

    proxy.go_silent()

    assert bus.result(bus.dispatch("echo", 1))["output"] == 1
    until(lambda: bus.cancel(held) and journal.entries("interrupted"))
    assert journal.starts(held) == 1


def test_a_redis_at_maxmemory_can_still_be_drained(launch, bus, journal, server):
    runs = [bus.dispatch("hold") for _ in range(5)]
    launch("hold")
    until(journal.starts)
    server.client.config_set("maxmemory", 1)

    throughout(1.5 * LEASE, lambda: bus.active("hold") == 1)
    journal.open()

    assert all(bus.result(run)["status"] == "completed" for run in runs)
    assert journal.starts() == 5


def test_one_broken_queue_does_not_hold_up_the_rest(launch, bus):
    bus.break_queue("other")
    runs = [bus.dispatch("echo") for _ in range(20)]
    worker = launch("echo,other", concurrency=4)
    assert all(bus.result(run)["status"] == "completed" for run in runs)
    assert worker.log.count("WRONGTYPE") == 1


def test_a_result_that_redis_refuses_is_kept_until_it_can_be_sent(launch, bus, journal, server):
    server.client.set(bus.results_key, "not a queue")
    worker = launch("echo")
    runs = [bus.dispatch("echo") for _ in range(3)]
    until(lambda: "WRONGTYPE" in worker.log)
    throughout(1.5 * LEASE, lambda: journal.starts() == 1)

    server.client.delete(bus.results_key)

    assert all(bus.result(run)["status"] == "completed" for run in runs)
    assert journal.starts() == 3


@pytest.mark.parametrize("action", [Action.COMPLETE, Action.FAIL])
async def test_an_error_after_the_result_is_sent_leads_to_no_second_result(server, bus, action):
    layout, endpoint = layout_of(Address(bus.transport)), Endpoint.parse(server.url)
    queue, result = layout.task_queue("step"), Message(Kind.RESULT, bus.shared("results"), b"{}")
    worker = REDIS_TRANSPORTS[bus.transport].queue(
        endpoint, [queue], LeaseOptions(instance="py-1", lease=60, max_stalls=1, max_bytes=1000)
    )
    errors = []
    for key in ("stalled", "events", "failed", "meta", "metadata", "dead:1"):
        server.client.flushall()
        bus.push_with_id("step", b"1", "{}")
        (job,) = (await worker.exchange([], [ClaimRequest(queue, 1)], 1)).jobs
        server.client.set(queue + key, "of the wrong type")
        reply = await worker.exchange([Settlement(action, job, result)], [], 0)
        errors += reply.errors
        server.client.delete(queue + key)

        again = await worker.exchange([Settlement(action, job, result)], [], 0)

        assert (reply.outcomes, again.outcomes) == ([LeaseOutcome.DONE], [LeaseOutcome.GONE]), key
        assert (bus.result_count(), bus.active("step"), bus.waiting("step")) == (1, 0, 0), key
    await worker.close()
    assert errors


async def test_a_sweep_that_waited_out_a_frozen_redis_requeues_nothing(server, bus):
    layout, endpoint = layout_of(Address(bus.transport)), Endpoint.parse(server.url)
    queue, terms = (
        layout.task_queue("step"),
        LeaseOptions(instance="py-1", lease=1, max_stalls=1, max_bytes=1000),
    )
    consumer = REDIS_TRANSPORTS[bus.transport].queue(endpoint, [queue], terms)
    bus.dispatch("step")
    await consumer.exchange([], [ClaimRequest(queue, 1)], 1)
    await consumer.sweep()
    run = consumer._connection.run

    async def late(script, *arguments):
        if queue in arguments:
            await asyncio.sleep(1.2)
        return await run(script, *arguments)

    consumer._connection.run = late
    assert (await consumer.sweep()).requeued == 0
    consumer._connection.run = run
    assert (await consumer.sweep()).requeued == 1
    await consumer.close()
