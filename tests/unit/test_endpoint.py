"""The Redis URLs that people have are read, and a bad one is refused without being shown."""

from dataclasses import replace

import pytest

from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.urls import HostPort

PLAIN = Endpoint((HostPort("host", 6379),))
SECURE = replace(PLAIN, tls=True)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("redis://host?db=2", replace(PLAIN, db=2)),
        ("redis://host/1?db=2", replace(PLAIN, db=2)),
        ("redis://host/?username=me&password=a%26b", replace(PLAIN, username="me", password="a&b")),
        ("redis://:what?now#@[then]@host", replace(PLAIN, password="what?now#@[then]")),
        (
            "redis+sentinel://a,[::1]:1/m",
            Endpoint((HostPort("a", 26379), HostPort("::1", 1)), master_name="m"),
        ),
        ("redis://host/0?socket_timeout=1&retry_on_timeout=true&protocol=3", PLAIN),
        ("rediss://host?ssl_cert_reqs=none", replace(SECURE, verify_cert=False)),
        ("rediss://host?ssl_cert_reqs=CERT_REQUIRED", SECURE),
        ("rediss://host?ssl_check_hostname=False", replace(SECURE, verify_name=False)),
        (
            "rediss://host?ssl_ca_certs=/ca&ssl_certfile=/cert&ssl_keyfile=/key",
            replace(SECURE, ca_file="/ca", cert_file="/cert", key_file="/key"),
        ),
        ("unix:///run/redis.sock", Endpoint((), socket_path="/run/redis.sock")),
        (
            "unix://me:pw@/a%20b?db=3",
            Endpoint((), db=3, username="me", password="pw", socket_path="/a b"),
        ),
        (
            "rediss+sentinel://a,b:1/main/4?ssl_check_hostname=no",
            Endpoint(
                (HostPort("a", 26379), HostPort("b", 1)),
                master_name="main",
                db=4,
                tls=True,
                verify_name=False,
            ),
        ),
    ],
)
def test_a_url_is_read_as_redis_py_reads_it(url, expected):
    assert Endpoint.parse(url) == expected
    without_files = replace(expected, ca_file=None, cert_file=None, key_file=None)
    assert Endpoint.parse(expected.url) == without_files


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("redis://:hunter2@redis..infra", "bad host or port"),
        (f"redis://{'a' * 64}.infra", "bad host or port"),
        ("redis+sentinel://good,.bad/main", "bad host or port"),
        ("redis://one,two", "bad host or port"),
        ("redis://host:99999", "bad host or port"),
        ("redis://host/one", "database number"),
        ("redis://host?db=-1", "database number"),
        ("redis://me:1/?hunter2@host", "unknown option"),
        ("redis://host?ssl_cert_reqs=none", "needs TLS"),
        ("rediss://host?ssl_cert_reqs=", "required or none"),
        ("unix://redis.sock", "absolute path"),
    ],
)
def test_a_bad_url_is_refused_by_its_fault(url, message):
    with pytest.raises(ValueError, match=message) as caught:
        Endpoint.parse(url)
    assert caught.type is ValueError
    assert "hunter2" not in str(caught.value)
