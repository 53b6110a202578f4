"""A broker on PostgreSQL, as kubectl shows it."""

import json
import re
from contextlib import closing

import pytest
import yaml

from tests.e2e.postgres_tenant import PostgresTenant
from tests.support import chart
from tests.support.kube import condition, kubectl
from tests.support.operator import HOME
from tests.support.postgres_server import PostgresServer
from tests.support.waiting import until


@pytest.fixture(scope="module")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def tenant(kube, operator, postgres):
    with (
        closing(postgres.new_database()) as database,
        closing(PostgresTenant(kube, database, HOME)) as tenant,
    ):
        unscheduled = {"spec": {"schedulerName": "nobody"}}
        tenant.add_pool(steps=["mail.send"], worker={"image": "worker:1"}, podTemplate=unscheduled)
        tenant.says("Idle")
        yield tenant


def problems(tenant, check):
    findings = json.loads(tenant.plugin("doctor", "pool", "-o", "json").stdout)
    return [x["message"] for x in findings if (x["check"], x["verdict"]) == (check, "problem")]


def test_doctor_finds_a_missing_grant_and_work_under_a_near_name(tenant):
    tenant.bus.insert("default", "the app's own")
    assert tenant.plugin("doctor", "pool").returncode == 0

    tenant.bus.sql("REVOKE DELETE ON {jobs} FROM worker")
    tenant.bus.dispatch("mail.sedn")
    findings = json.loads(tenant.plugin("doctor", "pool", "-o", "json").stdout)

    login, queues = [each["message"] for each in findings if each["verdict"] == "problem"]
    assert re.search('GRANT DELETE ON "queue_jobs" TO "worker"$', login)
    assert "the name mail.sedn where this pool has mail.send" in queues


def test_a_missing_table_is_named_and_the_pool_wakes_once_it_is_there(tenant):
    tenant.edit_broker(postgres={"jobsTable": "Other Jobs"})
    assert 'no table "Other Jobs"' in tenant.says("BrokerUnreachable")
    until(lambda: condition(tenant.broker())["reason"] == "TableMissing")
    assert 'no table "Other Jobs"' in problems(tenant, "login")[0]

    tenant.bus.dispatch("mail.send")
    tenant.bus.sql('ALTER TABLE {jobs} RENAME TO "Other Jobs"')

    until(lambda: tenant.replicas() == 1)
    assert re.fullmatch(r"postgresql 18\.\d+", tenant.broker()["status"]["version"])


def test_row_level_security_is_named_and_the_pool_wakes_once_it_has_its_policy(tenant):
    tenant.bus.sql("ALTER TABLE {jobs} ENABLE ROW LEVEL SECURITY")
    tenant.bus.dispatch("mail.send")
    assert "row-level security" in tenant.says("BrokerAuthFailed")
    ready = until(lambda: (said := condition(tenant.broker()))["reason"] == "JobsHidden" and said)

    for message in (ready["message"], *problems(tenant, "login")):
        tenant.bus.sql(re.search(r"CREATE POLICY .*\)", message)[0])

    until(lambda: tenant.replicas() == 1)
    assert tenant.bus.sql("SELECT count(*) FROM pg_policy") == [(2,)]
    assert problems(tenant, "login") == []


def test_the_charts_broker_is_one_that_the_api_server_accepts(operator):
    values = "url=postgresql://db/shop?sslmode=no-verify", "credentialsSecretRef.name=operator"
    documents = chart.render(*(f"broker.postgres.{each}" for each in values)).stdout
    (broker,) = [x for x in yaml.safe_load_all(documents) if x and x["kind"] == "DurableBroker"]
    kubectl("apply", "--dry-run=server", "-f", "-", stdin=json.dumps(broker))


def test_the_verbs_that_are_for_redis_are_refused_by_name(tenant):
    assert "purge is only for Redis" in tenant.plugin("purge", tenant.name, "--yes").stderr
    assert "the app's own PostgreSQL" in tenant.plugin("connect", tenant.name).stderr
