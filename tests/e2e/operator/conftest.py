"""The operator as a local process, on a real API server and a local Redis. No pod is scheduled."""

import secrets

import pytest

from tests.e2e.tenant import Tenant
from tests.support.bus import BUSES
from tests.support.operator import OperatorProcess, install_crds, redis_of, remove_crds
from tests.support.workers import WorkerProcess


@pytest.fixture(scope="package", autouse=True)
def crds(kube):
    install_crds()
    yield
    remove_crds()


@pytest.fixture(scope="module")
def operator(tmp_path_factory):
    with OperatorProcess(tmp_path_factory.mktemp("operator")) as operator:
        yield operator
    assert "Traceback" not in operator.log, operator.log


@pytest.fixture
def new_tenant(kube, server):
    tenants = []

    def new(redis=None, database=0, **broker):
        """It is in database 0 unless told otherwise, where `server.client` sees its keys."""
        name = f"t{secrets.token_hex(3)}"
        tenant = Tenant(kube, name, redis or redis_of(server), database, **broker)
        tenant.defaults = {
            "steps": ["work"],
            "worker": {"image": "worker:1"},
            "podTemplate": {"spec": {"schedulerName": "nobody"}},
        }
        tenant.bus = BUSES[broker.get("transport", "bullmq")](
            server.client, f"durable-{tenant.name}"
        )
        tenants.append(tenant)
        return tenant

    yield new
    for tenant in tenants:
        tenant.close()


@pytest.fixture
def tenant(new_tenant, operator):
    return new_tenant()


@pytest.fixture
def fleet(journal):
    """Starts a worker on this machine, in a tenant's namespace."""
    workers = []

    def start(url, tenant, steps, **options):
        settings = {"redis_url": url, "namespace": tenant.name, "steps": steps} | options
        workers.append(WorkerProcess("tests.apps.steps:worker", journal, settings).ready())

    yield start
    for worker in workers:
        worker.kill()
        print(worker.log)
