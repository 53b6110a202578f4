"""The API server refuses an invalid pool or broker, and names the field."""

import pytest

from tests.e2e.tenant import merged
from tests.support.kube import apply, manifest

POOL = {"steps": ["a"], "worker": {"image": "i"}}
WINDOW = {"cron": "0 9 * * *", "duration": "1h", "minReplicas": 2}
BROKER = {"redis": {"url": "redis://r"}}


def refusal(kind, spec, name="it"):
    done = apply(manifest(kind, name, spec=spec), options=["--dry-run=server"], check=False)
    assert done.returncode
    return done.stderr


@pytest.mark.parametrize(
    ("change", "field", "message"),
    [
        ({"steps": []}, "spec.steps", "name at least one step"),
        ({"steps": ["a", "a"]}, "spec.steps[1]", "Duplicate"),
        *(
            ({"steps": [s]}, "spec.steps[0]", "white space")
            for s in ("a*", "a@b", "a b", "a\u00a0", "a\n", "")
        ),
        ({"steps": [str(n) for n in range(201)]}, "spec.steps", "at most 200"),
        ({"partition": "a:b"}, "spec.partition", "white space or any of"),
        ({"namespace": "Staging"}, "spec.namespace", "lower-case"),
        ({"namespace": "x-tasks"}, "spec.namespace", "another namespace's"),
        ({"concurrency": "4"}, "spec.concurrency", "without quotes"),
        ({"concurrency": 0}, "spec.concurrency", "from 1 to 10000"),
        ({"concurrency": 4, "adaptive": {}}, "spec.adaptive", "only with concurrency: adaptive"),
        ({"concurrency": "adaptive", "adaptive": {"min": 64}}, "spec.adaptive.min", "above max"),
        ({"scaling": {"minReplicas": 11}}, "spec.scaling.minReplicas", "above maxReplicas"),
        ({"scaling": {"idleTimeout": "1d"}}, "spec.scaling.idleTimeout", "a day is 24h"),
        ({"scaling": {"idleTimeout": "Auto"}}, "spec.scaling.idleTimeout", "or auto"),
        *(
            ({"scaling": {"schedules": [WINDOW | change]}}, "spec.scaling.schedules", message)
            for change, message in (
                ({"cron": "@daily"}, "five fields"),
                ({"minReplicas": 11}, "above maxReplicas"),
                ({"duration": "1d"}, "a day is 24h"),
            )
        ),
        *(
            ({"limits": [{"name": "a", "rate": rate}]}, "spec.limits[0].rate", "as in 20/s")
            for rate in ("500/min", "0/s", "1.5/s", "20", "20 / s")
        ),
        ({"limits": [{"name": "a b"}]}, "spec.limits[0].name", "white space"),
        ({"limits": [{"name": "a"}, {"name": "a"}]}, "spec.limits[1]", "Duplicate"),
        *(
            ({"rollout": {"share": share}}, "spec.rollout.share", "such as 10%")
            for share in (10, "0%", "51%", "10")
        ),
        *(
            ({"rollout": {"failureTolerance": x}}, "spec.rollout.failureTolerance", "such as 1%")
            for x in (1, "0.01", "51%")
        ),
        ({"rollout": {"maxSurge": "1"}}, "spec.rollout.maxSurge", "without quotes"),
        (
            {"rollout": {"maxSurge": 0, "maxUnavailable": "0%"}},
            "spec.rollout.maxUnavailable",
            "no pod could ever be replaced",
        ),
        ({"scaling": {"targetWait": 10}}, "spec.scaling.targetWait", "must be of type string"),
        ({"worker": {"leaseDuration": "10ms"}}, "spec.worker.leaseDuration", "from 1s to 24h"),
        ({"worker": {"app": "steps.py"}}, "spec.worker.app", "module:attribute"),
        ({"worker": {"image": ""}}, "spec.worker.image", "an image name"),
        ({"maxReplicas": 3}, "maxReplicas", "unknown field"),
    ],
)
def test_an_invalid_pool_is_refused(change, field, message):
    said = refusal("DurableWorkerPool", merged(POOL, change))
    assert field in said
    assert message in said


def test_a_name_too_long_for_a_label_is_refused():
    assert "at most 63 characters" in refusal("DurableWorkerPool", POOL, "p" * 64)


@pytest.mark.parametrize(
    ("change", "field", "message"),
    [
        ({"redis": {"url": "redis://me:secret@r"}}, "spec.redis.url", "credentialsSecretRef"),
        ({"redis": {"sentinel": {"addresses": ["s"], "masterName": "m"}}}, "spec.redis", "either"),
        ({"redis": {"caSecretRef": {"name": "ca"}}}, "spec.redis.caSecretRef", "rediss://"),
        ({"redis": {"clientCertificateSecretRef": {"name": "c"}}}, "clientCert", "rediss://"),
        ({"namespaces": [{"name": "tasks"}]}, "spec.namespaces[0].name", "another namespace's"),
        ({"namespaces": [{"name": "a"}, {"name": "a"}]}, "spec.namespaces[1]", "Duplicate"),
        ({"isolation": "External", "namespaces": [{"name": "a"}]}, "spec.namespaces", "workerCred"),
        ({"isolation": "External", "selfService": {"namespaceSelector": {}}}, "selfService", "ACL"),
        ({"prefix": "a*"}, "spec.prefix", "any of"),
    ],
)
def test_an_invalid_broker_is_refused(change, field, message):
    said = refusal("DurableBroker", merged(BROKER, change))
    assert field in said
    assert message in said


ON_POSTGRES = {
    "transport": "adonis-queue",
    "isolation": "External",
    "postgres": {"url": "postgresql://db:5432/app", "credentialsSecretRef": {"name": "login"}},
}
LOGIN = {"name": "a", "workerCredentialsSecretRef": {"name": "login"}}


@pytest.mark.parametrize(
    ("change", "field", "message"),
    [
        ({"isolation": "ACL"}, "spec.isolation", "must be External"),
        ({"transport": "bullmq"}, "spec.transport", "must be adonis-queue"),
        ({"transport": "db"}, "spec.transport", 'Unsupported value: "db"'),
        (BROKER, "spec.redis", "either redis or postgres"),
        ({"postgres": None}, "spec.redis", "either redis or postgres"),
        ({"postgres": {"url": "mysql://db/app"}}, "spec.postgres.url", "MySQL and SQLite are not"),
        ({"postgres": {"url": "sqlite:app.db"}}, "spec.postgres.url", "MySQL and SQLite are not"),
        (
            {"postgres": {"url": "postgres://me:pw@db/app"}},
            "spec.postgres.url",
            "credentialsSecret",
        ),
        ({"postgres": {"jobsTable": "a.b.c"}}, "spec.postgres.jobsTable", "schema.table"),
        ({"namespaces": [LOGIN | {"keyPrefix": "app:"}]}, "spec.namespaces", "not postgres"),
    ],
)
def test_an_invalid_broker_on_postgresql_is_refused(change, field, message):
    spec = ON_POSTGRES | change if None in change.values() else merged(ON_POSTGRES, change)
    said = refusal("DurableBroker", spec)
    assert field in said
    assert message in said
