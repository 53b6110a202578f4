"""What is particular to adonis-queue on Redis."""

import json

import pytest

from tests.support.bus import AdonisBus, now_ms
from tests.support.waiting import throughout, until
from tests.support.workers import LEASE


@pytest.fixture
def bus(server):
    return AdonisBus(server.client)


def test_a_claim_has_what_both_adapters_look_for_and_a_finished_job_leaves_no_key(
    launch, bus, server, journal
):
    launch("hold", instance_id="py-1")
    run = bus.dispatch("hold")
    (claim,) = map(json.loads, until(lambda: server.client.hvals(f"{bus.queue('hold')}active")))
    assert (claim["workerId"], claim["leaseToken"][:5]) == ("py-1", "py-1:")
    assert abs(claim["acquiredAt"] - now_ms()) < 60_000
    journal.open()
    bus.result(run)
    # "starting" expires by itself, and so does the lock of whoever beats for a job that waits.
    left = server.client.keys(f"{bus.queue('hold')}[^s]*")
    assert set(left) <= {f"{bus.queue('hold')}pool:beating"}


def test_a_job_that_was_redelivered_is_left_to_its_new_holder(launch, bus, server, journal):
    worker, key = launch("hold"), f"{bus.queue('hold')}active"
    bus.dispatch("hold")
    (job,) = until(lambda: server.client.hkeys(key))
    theirs = json.dumps({"workerId": "n", "acquiredAt": now_ms(), "leaseToken": "n:1"})
    server.client.hset(key, job, theirs)
    journal.open()
    until(lambda: "another worker has it" in worker.log)
    assert (bus.results(), server.client.hget(key, job)) == ([], theirs)


def test_an_exhausted_job_is_failed_by_the_sweep_even_with_no_free_slot(launch, bus, server):
    queue = bus.queue("hold")
    run = bus.dispatch("hold", "half a pair \ud800")
    ((job, _),) = server.client.zpopmin(f"{queue}pending")
    bus.dispatch("hold")
    launch("hold")
    until(lambda: bus.active("hold"))
    server.client.hset(f"{queue}metadata", job, '{"stalledCount":3}')
    server.client.hset(f"{queue}active", job, '{"workerId":"n","acquiredAt":1}')

    error = {"message": "remote step worker failed: stalled more than 3 times", "retryable": True}
    assert bus.result(run)["error"] == error
    assert not server.client.hexists(f"{queue}data", job)


def test_a_sealed_task_fails_for_good_and_names_the_setting(launch, bus, journal):
    launch("echo")
    error = bus.result(bus.dispatch("echo", sealed="dm1.enc.x"))["error"]
    assert "seal: false" in error["message"]
    assert (error["retryable"], journal.starts()) == (False, 0)


def test_a_payload_that_is_a_string_is_decoded_again(launch, bus):
    launch("echo")
    task = {"runId": "r", "seq": 0, "name": "echo", "stepId": "r:0", "input": 7}
    bus.push("echo", json.dumps(json.dumps(task)))
    assert bus.result("r")["output"] == 7


def test_each_step_beats_at_pickup_unless_its_task_lets_that_wait(launch, bus, server):
    server.client.set(f"{bus.queue('echo')}pool:beating", 1)  # so that none is sent while they wait
    launch("echo")
    lazy = {"runId": "lazy", "seq": 0, "name": "echo", "stepId": "lazy:0", "lazyPickupBeat": True}
    bus.push("echo", json.dumps(lazy, separators=(",", ":")))
    bus.result(run := bus.dispatch("echo"))
    bus.result("lazy")
    assert [beat["stepId"] for beat in bus.beats()()] == [f"{run}:0"]


def test_cancellation_is_heard_under_the_control_prefix(launch, server):
    launch("hold", namespace="a", control_prefix="ours")
    bus, control = AdonisBus(server.client, "durable-a"), AdonisBus(server.client, "ours")
    run = bus.dispatch("hold")
    until(lambda: control.listeners() and bus.active("hold"))
    control.cancel(run)
    assert bus.result(run)["error"]["code"] == "cancelled"


def test_advertisements_replace_each_other_and_stale_ones_are_cleared(launch, bus, server):
    queue = "jobs::durable:inbox-registrations::"
    first = launch("echo", instance_id="py-1")
    (advertisement,) = until(lambda: bus.messages("inbox-registrations"))
    keys = {f"durable-worker-{kind}:echo:py-1" for kind in ("heartbeat", "descriptor")}
    assert {(row["key"], row["ttlMs"]) for row in advertisement["put"]} == {
        (k, 35000) for k in keys
    }

    first.signal()
    assert first.exit_code() == 0
    (farewell,) = bus.messages("inbox-registrations")
    assert (farewell["put"], set(farewell["remove"])) == ([], keys)

    (ours,) = server.client.zrange(f"{queue}pending", 0, -1)
    server.client.zadd(f"{queue}pending", dict.fromkeys([ours, "a-tenants"], 5 * 10**13))
    launch("echo", instance_id="py-2")
    until(lambda: bus.descriptor("echo", "py-2"))
    assert server.client.hlen(f"{queue}data") == 1
    assert server.client.zscore(f"{queue}pending", "a-tenants")


def test_idle_polling_is_one_command_for_all_queues_and_backs_off(launch, server):
    def polls():
        return server.client.info("commandstats").get("cmdstat_exists", {"calls": 0})["calls"]

    options = {"poll_interval_ms": 10, "idle_backoff_max": 1000, "lease_duration": "30s"}
    launch("echo,hold,fatal,die", **options)
    until(lambda: polls() >= 8)
    throughout(LEASE, lambda: polls() <= 13)  # 10 ms, doubled each time, and a sweep or two
