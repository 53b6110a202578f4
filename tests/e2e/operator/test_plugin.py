import json

from tests.e2e.tenant import NO_SPARE
from tests.support.bus import BUSES
from tests.support.kube import kubectl, run
from tests.support.waiting import until


def test_status_shows_queues_and_why_there_are_so_many_pods(tenant):
    tenant.add_pool(scaling=NO_SPARE)
    tenant.bus.dispatch("work")
    until(lambda: tenant.status().get("pods"))

    _, row = tenant.plugin("status").stdout.splitlines()[:2]
    assert (row.split()[0], row.split()[2:5]) == ("pool", ["0/1", "1", "0"])
    text = tenant.plugin("status", "pool").stdout
    for part in (
        "work needs 1 pod",
        "a target of 10m",
        f"{tenant.name}-tasks-work:wait",
        "starting",
    ):
        assert part in text
    assert "\x1b" not in text
    assert json.loads(tenant.plugin("status", "pool", "-o", "json").stdout)["waiting"] == 1
    assert f"{tenant.name}/pool" in kubectl("durable", "status", "-A").stdout
    assert '"nope" not found' in tenant.plugin("status", "nope").stderr
    assert "nowhere" in tenant.plugin("status", "--context", "nowhere").stderr
    completions = run("kubectl_complete-durable", "status", "-n", tenant.name, "p").stdout
    assert completions.split() == ["pool", ":4"]


def test_doctor_finds_work_under_a_near_name(tenant, server):
    tenant.add_pool(steps=["payments.charge"])
    tenant.add_pool("other", steps=["payments.charges"])
    tenant.says("Idle")
    tenant.says("Idle", "other")
    tenant.bus.dispatch("payments.charges")
    tenant.bus.dispatch("unrelated")
    assert tenant.plugin("doctor", "pool").returncode == 0

    tenant.bus.dispatch("payments.chrage")
    tenant.bus.dispatch("payments.charge", group="payments.charge@acme", priority=1)
    BUSES["bullmq"](server.client).dispatch("payments.charge")
    BUSES["adonis-queue"](server.client, tenant.bus.prefix).dispatch("payments.charge")
    done = tenant.plugin("doctor", "pool", "-o", "json")

    problems = [each["message"] for each in json.loads(done.stdout) if each["verdict"] == "problem"]
    assert (done.returncode, len(problems)) == (1, 4)
    for cause in ("name payments.chrage", "partition acme", "namespace durable ", "adonis-queue"):
        assert any(cause in problem for problem in problems), cause


def test_doctor_only_warns_of_work_that_may_be_a_neighbours(tenant, server):
    tenant.add_pool(steps=["resize"])
    tenant.says("Idle")
    BUSES["bullmq"](server.client, "durable-pr-123").dispatch("resize")

    done = tenant.plugin("doctor", "pool", "-o", "json")

    (found,) = [each for each in json.loads(done.stdout) if each["check"] == "queues"]
    assert (done.returncode, found["verdict"]) == (0, "warning")
    assert "durable-pr-123" in found["message"]

    BUSES["bullmq"](server.client, f"jobs-{tenant.name}").dispatch("resize")
    assert tenant.plugin("doctor", "pool").returncode == 1


def test_connect_prints_no_password_and_knows_both_engines(new_tenant, operator):
    tenant = new_tenant(transport="adonis-queue")
    secret = until(lambda: tenant.secret("durable-engine"))
    text = tenant.plugin("connect", tenant.name).stdout
    assert secret["controlPrefix"] == f"durable-{tenant.name}"
    assert "transports.queue(" in text
    assert '"key": "controlPrefix"' in text
    assert secret["password"] not in text
    assert "no engine Secret" in tenant.plugin("connect", "nope", "--broker", tenant.name).stderr


def test_purge_asks_first_spares_neighbours_and_refuses_while_a_pool_remains(tenant, server, kube):
    neighbour = BUSES["bullmq"](server.client, f"{tenant.bus.prefix}-b")
    for bus in (tenant.bus, neighbour):
        bus.dispatch("work")
    tenant.add_pool()
    assert "Delete it first" in tenant.plugin("purge", tenant.name, "--yes").stderr
    for name in ("*", f"{tenant.name}-tasks"):
        assert tenant.plugin("purge", name, "--broker", tenant.name, "--yes").returncode == 1
    kube.delete("durableworkerpools", tenant.name, "pool")

    declined = tenant.plugin("purge", tenant.name, stdin="n\n")
    keys = server.client.keys(f"{tenant.bus.queue('work')}*")
    assert f"Remove these {len(keys)} keys" in declined.stdout
    assert len(set(keys) & set(declined.stdout.split())) == 5
    assert tenant.bus.waiting("work") == 1

    assert "Removed" in tenant.plugin("purge", tenant.name, stdin="y\n").stdout
    assert server.client.keys(f"{tenant.bus.queue('work')}*") == []
    assert neighbour.waiting("work") == 1
