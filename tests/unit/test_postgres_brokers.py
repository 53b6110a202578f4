"""What the operator plans for a broker on PostgreSQL."""

from base64 import b64decode, b64encode
from dataclasses import replace

import trustme

from durable_operator.brokers.connection import control_plane_endpoint, secrets_named
from durable_operator.brokers.keyspace import KeySpace
from durable_pools.queues.postgres.database import Database
from durable_pools.wire.names import Address
from tests.support.objects import admit, broker, plan_broker


def secret(**values):
    return {key: b64encode(value.encode()).decode() for key, value in values.items()}


SECRETS = {
    "operator": secret(username="operator", password="hunter2"),
    "worker": secret(username="the worker", password="p@ss/w?rd#$(HOME)\n"),
    "nameless": secret(password="x"),
    "ca": secret(**{"ca.crt": trustme.CA().cert_pem.bytes().decode()}),
}


def on_postgres(name="default", second=0, login="worker", **postgres):
    grant = {
        "name": "default",
        "allowFrom": ["shop"],
        "workerCredentialsSecretRef": {"name": login},
    }
    postgres = {"url": "postgres://db/app", "credentialsSecretRef": {"name": "operator"}} | postgres
    spec = {"transport": "adonis-queue", "isolation": "External", "namespaces": [grant]}
    return broker(name, second, redis=None, postgres=postgres, **spec)


def test_a_pod_gets_the_workers_login_the_table_and_the_ca_and_no_redis():
    admitted = admit({}, on_postgres(jobsTable="app.$(jobs)", caSecretRef={"name": "ca"}), SECRETS)

    data = admitted.secret["data"]
    login = Database.parse(b64decode(data["url"]).decode())
    assert (login.username, login.password) == ("the worker", "p@ss/w?rd#$(HOME)")
    assert (str(login), data.keys()) == ("db:5432/app", {"url", "ca.crt"})
    (container,) = admitted.deployment["spec"]["template"]["spec"]["containers"]
    env = {each["name"]: each.get("value") for each in container["env"]}
    assert env["DURABLE_JOBS_TABLE"] == "app.$$(jobs)"
    assert env["DURABLE_DATABASE_CA_FILE"].endswith("/ca.crt")
    assert ("DURABLE_DATABASE_URL" in env, "DURABLE_REDIS_URL" in env) == (True, False)
    assert admitted.access.task_queues() == {"durable:tasks:a": "a"}


def test_a_login_with_no_username_is_named():
    held = admit({}, on_postgres(login="nameless"), SECRETS)
    assert held.problem.message == "Secret nameless has no key username. Add it."


def test_two_brokers_cannot_grant_the_same_queues_of_one_table():
    def granted(first, its_id, our_id):
        others = [plan_broker(first, its_id, secrets=SECRETS).footprint]
        second = on_postgres("second", 1, url="postgres://pooler/app")
        planned = plan_broker(second, our_id, secrets=SECRETS, other_footprints=others)
        return planned.status["grantedNamespaces"]

    assert granted(on_postgres(), "table-1", "table-1") == []
    assert granted(on_postgres(), None, "table-1") == []
    assert granted(on_postgres(), "table-2", "table-1") == ["default"]
    assert granted(broker(transport="adonis-queue"), None, "table-1") == ["default"]


def test_namespaces_in_one_table_collide_by_their_rows_or_by_their_control_channel():
    def shared(**address):
        taken = Address("adonis-queue", namespace="a-b", control_prefix="one", store="postgres")
        return KeySpace([taken]).overlap(replace(taken, **address))

    assert shared(namespace="a", control_prefix="two") is None
    assert shared(namespace="a") == "the channel one-control with namespace a-b"
    same_rows = shared(prefix="durable-a", namespace="b", control_prefix="two")
    assert same_rows.startswith("the rows under durable-a-b")


def test_a_control_plane_has_its_own_login_and_changes_nothing_for_pods():
    plane = {"url": "rediss://events", "caSecretRef": {"name": "ca"}}
    listening = on_postgres(controlPlane=plane | {"credentialsSecretRef": {"name": "nameless"}})

    endpoint = control_plane_endpoint(listening.spec, SECRETS)

    assert (str(endpoint), endpoint.password, bool(endpoint.ca_text)) == ("events:6379", "x", True)
    assert secrets_named(listening.spec) == SECRETS.keys()
    assert "Secret ca does not exist" in control_plane_endpoint(listening.spec, {}).message
    assert admit({}, listening, SECRETS).secret == admit({}, on_postgres(), SECRETS).secret
