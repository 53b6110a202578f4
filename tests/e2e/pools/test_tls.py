"""Real pods, the operator and the real engine, on a Redis that demands a client certificate."""

import secrets

import pytest
import trustme

from tests.cluster import stages
from tests.e2e.tenant import Tenant
from tests.support import chart
from tests.support.kube import apply, kubectl, manifest
from tests.support.node import Engine
from tests.support.waiting import until

AUTHORITY = trustme.CA()


def put_certificate(name, namespace, *subjects):
    cert = AUTHORITY.issue_cert(*subjects)
    files = {"ca.crt": AUTHORITY.cert_pem, "tls.crt": cert.cert_chain_pems[0]}
    data = {key: pem.bytes().decode() for key, pem in files.items()}
    data["tls.key"] = cert.private_key_pem.bytes().decode()
    apply(manifest("Secret", name, namespace, stringData=data))
    return data


@pytest.fixture
def tenant(kube, installed):
    """Its broker has the server's CA, and no client certificate yet."""
    name = f"tls{secrets.token_hex(3)}"
    host = f"{name}.witness.svc"
    put_certificate(name, "witness", host)
    put_certificate(name, chart.NAMESPACE, "client")
    login = {"name": f"{name}-login"}
    apply(manifest("Secret", login["name"], chart.NAMESPACE, stringData={"password": "secret"}))
    command = (
        "redis-server --requirepass secret --port 0 --tls-port 6379 --tls-auth-clients yes "
        "--tls-cert-file /tls/tls.crt --tls-key-file /tls/tls.key --tls-ca-cert-file /tls/ca.crt"
    )
    mounts = [{"name": "tls", "mountPath": "/tls"}]
    server = {"name": "redis", "image": stages.REDIS, "command": command.split()}
    pod = {
        "containers": [server | {"volumeMounts": mounts}],
        "volumes": [{"name": "tls", "secret": {"secretName": name}}],
    }
    apply(
        manifest("Pod", name, "witness", {"app": name}, spec=pod),
        chart.node_port(name, "witness", {"app": name}, chart.TLS_PORT),
    )
    kubectl("wait", "--for=condition=Ready", "--timeout=90s", "-nwitness", f"pod/{name}")
    redis = {"url": f"rediss://{host}", "caSecretRef": {"name": name}}
    tenant = Tenant(kube, name, redis | {"credentialsSecretRef": login})
    yield tenant
    tenant.close()
    kubectl("delete", "--wait=false", "-nwitness", "pod,service", name)


def test_everyone_shows_the_brokers_certificate_and_a_renewal_rolls_no_pod(tenant):
    worker = {"image": stages.TESTS, "env": [{"name": "BOOK", "value": tenant.name}]}
    tenant.add_pool(steps=["work"], worker=worker, scaling={"maxReplicas": 1})
    tenant.says("BrokerUnreachable")

    tenant.edit_broker(redis={"clientCertificateSecretRef": {"name": tenant.name}})

    tenant.says("Idle")
    until(lambda: "tls.crt" in tenant.secret("durable-engine"))
    printed = tenant.printed_connection()
    printed["tls"]["servername"] = printed["host"]
    outside = printed | {"host": "127.0.0.1", "port": chart.TLS_PORT}
    with Engine("redis://unused", "work", 3, namespace=tenant.name, connection=outside) as engine:
        assert len(engine.outputs()) == 3
    template = tenant.deployment()["spec"]["template"]

    renewed = put_certificate(tenant.name, chart.NAMESPACE, "client")["tls.crt"]

    until(lambda: tenant.secret()["tls.crt"] == renewed, 60)
    tenant.says("Serving")
    assert tenant.deployment()["spec"]["template"] == template
