"""Quotas on a shared Redis: how far a flood gets, and what measuring costs with 1,000 pools."""

import json
import time
from contextlib import suppress

import redis

from tests.benchmarks.report import Report
from tests.support.bus import BUSES
from tests.support.local_operator import LocalOperator
from tests.support.waiting import until

MAXMEMORY = 64 * 2**20
JOB_BYTES = (2_000, 100_000, 4_000_000)
OVERHEAD_BYTES = 400  # of a job, besides its input
QUIET_SECONDS = 12


def fill(server, transport, databases):
    """The keys of 1,000 pools that have three steps each, and a job in each queue."""
    for number, database in enumerate(databases):
        bus = BUSES[transport](server.in_database(database), f"durable-n{number}")
        pipeline = bus.redis.pipeline(transaction=False)
        for step in range(3000 // len(databases)):
            bus.push(f"s{step}", "{}", client=pipeline)
        pipeline.execute()


def flood(server, transport, job_bytes, is_shared):
    """Returns the peak of Redis's memory, the writes that it refused, and the flood's rate."""
    server.client.flushall()
    server.client.config_resetstat()
    if is_shared:
        fill(server, transport, [0])
    grants = ({"name": x} | ({"database": 0} if is_shared else {}) for x in ("flood", "n0"))
    with LocalOperator(server, *grants, transport=transport) as operator:
        client = redis.Redis.from_url(operator.login("flood")["url"], protocol=2)
        bus, data = BUSES[transport](client, "durable-flood"), json.dumps("x" * job_bytes)
        until(lambda: "usedBytes" in operator.status)
        began, sent = time.monotonic(), 0
        with suppress(redis.ResponseError):
            while True:
                due = (time.monotonic() - began) * MAXMEMORY / 10 // (job_bytes + OVERHEAD_BYTES)
                pipeline = client.pipeline(transaction=False)
                for _ in range(min(int(due) - sent, 500)):
                    bus.push("unserved", data, client=pipeline)
                    sent += 1
                pipeline.execute()
                time.sleep(0.02)
        peak = server.client.info("memory")["used_memory"] / MAXMEMORY
        seconds = time.monotonic() - began
        until(lambda: operator.over_quota() == {"flood"})
    refused = server.client.info("errorstats").get("errorstat_OOM", {}).get("count", 0)
    return 100 * peak, refused, 100 * sent * (job_bytes + OVERHEAD_BYTES) / MAXMEMORY / seconds


def busy_percent(server):
    def seconds():
        info = server.client.info("cpu")
        return info["used_cpu_sys"] + info["used_cpu_user"]

    before = seconds()
    time.sleep(QUIET_SECONDS)
    return 100 * (seconds() - before) / QUIET_SECONDS


def cost(server, databases):
    """The percentage of a core that Redis uses with a broker that has no pool, and with none.

    So the first has the checks of the server and of its users in it too.
    """
    server.client.flushall()
    fill(server, "bullmq", databases)
    grants = ({"name": f"n{n}", "database": database} for n, database in enumerate(databases))
    with LocalOperator(server, *grants) as operator:
        until(lambda: operator.namespace("n0").get("usedBytes"), 120)
        operator.login(f"n{len(databases) - 1}")
        until(lambda: len(server.client.acl_users()) > len(databases), 120, every=1)
        measured = busy_percent(server)
    return measured, busy_percent(server)


def run(server):
    report = Report("Quotas")
    server.options += ["--databases", "1024", "--maxmemory", str(MAXMEMORY)]
    with server.away():
        pass
    server.require_password()
    try:
        for where, databases in (("one database", [0]), ("1,000 databases", range(1, 1001))):
            measured, alone = cost(server, databases)
            figures = f"{measured:.2f}% against {alone:.2f}%"
            report.add(f"% of Redis to measure, {where}", figures, measured - alone, at_most=1)
        for transport in BUSES:
            for job_bytes in JOB_BYTES:
                is_shared = job_bytes != JOB_BYTES[1]
                peak, refused, rate = flood(server, transport, job_bytes, is_shared)
                where = "beside 1,000 pools" if is_shared else "in its own database"
                report.add(
                    f"% of maxmemory reached: {transport}, {job_bytes:,} bytes, {where}",
                    f"{rate:.1f}% a second, {refused} OOM",
                    peak,
                    at_most=90,
                )
    finally:
        report.show()
