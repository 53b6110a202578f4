"""What 100 sleeping pools cost their PostgreSQL, and how soon they wake."""

import time
from contextlib import closing
from statistics import median

import psutil

from tests.benchmarks.operator import QUIET, Wakings, fill, wake_one_by_one
from tests.benchmarks.report import Report
from tests.benchmarks.worker import task
from tests.e2e.postgres_tenant import PostgresTenant
from tests.support.kube import connected
from tests.support.operator import HOME, OperatorProcess, install_crds
from tests.support.postgres_server import PostgresServer

CLUSTER = "with-no-pods"


def cpu_seconds(server):
    """Of all its processes, with those that have ended."""
    main = psutil.Process(server.pid)
    return sum(main.cpu_times()[:4]) + sum(sum(each.cpu_times()[:2]) for each in main.children())


def sleeping_pools(server, folder, report):
    with connected() as kube, closing(server.new_database()) as database:
        install_crds()
        with OperatorProcess(folder) as operator:
            tenant = PostgresTenant(kube, database, HOME)
            tenant.defaults = {"worker": {"image": "worker:1"}}
            tenant.bus.flood("of-another-pool", (task("a", n) for n in range(100_000)))
            database("VACUUM ANALYZE {jobs}")
            fill(tenant, operator, range(100))
            before = cpu_seconds(server)
            time.sleep(QUIET)
            percent = 100 * (cpu_seconds(server) - before) / QUIET
            report.add("100 sleeping pools: % of a core", "", percent, at_most=5)
            delays = wake_one_by_one(Wakings(kube, tenant.name), tenant.bus, range(40))
            figures = f"median {median(delays):.2f}"
            report.add("Most seconds from a job to its replica", figures, max(delays), at_most=1)


def run(redis):
    report = Report("The operator on PostgreSQL")
    with PostgresServer(fsync="on") as server:
        sleeping_pools(server, redis.folder, report)
    report.show()
