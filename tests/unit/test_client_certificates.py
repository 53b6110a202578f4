"""A broker's clientCertificateSecretRef, from the Secret that it names to those it makes."""

from base64 import b64decode, b64encode

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from durable_operator.brokers.connection import operator_endpoint
from tests.support.objects import admit, broker, namespace, plan_broker

AUTHORITY = trustme.CA()
REDIS = {"url": "rediss://redis", "clientCertificateSecretRef": {"name": "client"}}


def issue():
    cert = AUTHORITY.issue_cert("client")
    return cert.cert_chain_pems[0].bytes(), cert.private_key_pem.bytes()


CERT, KEY = issue()
ENCRYPTED = serialization.load_pem_private_key(KEY, None).private_bytes(
    serialization.Encoding.PEM,
    serialization.PrivateFormat.PKCS8,
    serialization.BestAvailableEncryption(b"secret"),
)


def secrets(cert=CERT, key=KEY):
    data = {"tls.crt": cert, "tls.key": key, "ca.crt": AUTHORITY.cert_pem.bytes()}
    return {"client": {name: b64encode(value).decode() for name, value in data.items()}}


def pair_in(secret):
    return tuple(b64decode(secret["data"][key]) for key in ("tls.crt", "tls.key"))


@pytest.mark.parametrize(
    "saved",
    [
        lambda pem: pem,
        lambda pem: pem.rstrip(),
        lambda pem: b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n"),
        lambda pem: "# Société\n".encode() + pem,
    ],
)
def test_pools_and_engines_get_the_same_pair_however_it_was_saved(saved):
    engine = {"namespace": "shop", "name": "engine"}
    grant = {"name": "default", "allowFrom": ["shop"], "engineSecret": engine}
    on, given = broker(redis=REDIS, namespaces=[grant]), secrets(saved(CERT), saved(KEY))

    (engines,) = plan_broker(on, namespaces=[namespace("shop")], secrets=given).secrets.values()

    assert pair_in(engines) == pair_in(admit({}, on, given).secret) == (CERT, KEY)


def test_a_renewal_changes_the_pools_secret_and_not_its_pods():
    old, new = (admit({}, broker(redis=REDIS), secrets(*pair)) for pair in ((CERT, KEY), issue()))
    assert pair_in(old.secret) != pair_in(new.secret)
    assert old.deployment == new.deployment


def test_the_pods_of_a_broker_with_only_a_ca_are_as_the_first_release_made_them():
    on = broker(redis={"url": "rediss://redis", "caSecretRef": {"name": "client"}})
    assert admit({}, on, secrets()).template == "de1424ef150c37f5"  # its digest


def test_a_certificate_turns_on_tls_to_sentinels():
    redis = REDIS | {"url": None, "sentinel": {"addresses": ["s"], "masterName": "main"}}
    assert operator_endpoint(broker(redis=redis).spec, secrets()).tls


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "Secret client does not exist"),
        (secrets(key=b""), "has no key tls.key"),
        (secrets(KEY, CERT), "tls.crt in Secret client is not PEM certificates"),
        (secrets(b64encode(CERT)), "tls.crt in Secret client is not PEM certificates"),
        (secrets(key=issue()[1]), "is not the private key of tls.crt"),
        (secrets(key=ENCRYPTED), "as unencrypted PEM"),
    ],
)
def test_an_unusable_pair_is_named_and_leaves_running_pods_alone(given, message):
    held = admit({}, broker(redis=REDIS), given)
    assert (type(held).__name__, held.problem.reason) == ("Held", "BrokerAuthFailed")
    assert message in held.problem.message
