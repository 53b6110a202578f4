"""What the operator plans for a broker on PostgreSQL."""

from base64 import b64decode, b64encode

import trustme

from durable_pools.queues.postgres.database import Database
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
