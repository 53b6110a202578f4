"""Every way in to Redis: sockets, TLS, client certificates, expiring passwords and slow links."""

import asyncio
import datetime
import socket
import ssl
import tempfile
import time
from dataclasses import replace

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from durable_pools.client import Client, Dispatcher
from durable_pools.queues.errors import (
    BrokerAuthFailed,
    BrokerError,
    BrokerRefused,
    BrokerUnsupported,
)
from durable_pools.queues.redis.connection import RedisConnection
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.urls import HostPort
from tests.cluster import tools
from tests.support.bus import BullBus
from tests.support.proxy import Proxy
from tests.support.redis_server import RedisServer
from tests.support.sites import on_redis
from tests.support.waiting import until
from tests.support.workers import WorkerProcess

pytestmark = on_redis

APP = "tests.apps.steps:worker"


async def ping(endpoint):
    async with RedisConnection(endpoint, 5) as connection:
        return await connection.call("PING")


def over_tls(server, authority, host="127.0.0.1", query=""):
    endpoint = Endpoint.parse(f"rediss://{host}:{server.tls_port}{query}")
    return replace(endpoint, ca_text=authority.cert_pem.bytes().decode())


@pytest.fixture
def start_worker(journal):
    workers = []

    def start(**settings):
        workers.append(WorkerProcess(APP, journal, {"steps": "echo"} | settings))
        return workers[-1]

    yield start
    for worker in workers:
        worker.kill()
        print(worker.log)


def test_a_worker_serves_a_numbered_database_on_a_unix_socket(tmp_path, start_worker):
    # A socket's path has a short limit, which pytest's own folders can pass.
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(tmp_path / "redis", "--unixsocket", f"{folder}/sock") as server,
    ):
        server.client.select(2)
        bus = BullBus(server.client)
        start_worker(redis_url=f"unix://{folder}/sock?db=2")
        assert bus.result(bus.dispatch("echo", 1))["output"] == 1
        assert list(server.client.info("keyspace")) == ["db2"]


async def test_a_connection_has_keepalive(server):
    async with RedisConnection(Endpoint.parse(server.url)) as connection:
        await connection.call("PING")
        raw = connection._socket._transport.get_extra_info("socket")
        assert raw.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


async def test_each_failure_to_get_in_has_its_own_kind(server):
    endpoint = Endpoint.parse(server.url)
    with pytest.raises(BrokerError, match="cannot be reached"):
        await ping(Endpoint((HostPort("redis..infra", 6379),)))
    with pytest.raises(BrokerRefused, match="DB index is out of range"):
        await ping(replace(endpoint, db=999))
    with pytest.raises(BrokerAuthFailed, match="refused user nobody"):
        await ping(replace(endpoint, username="nobody", password="x"))
    server.client.config_set("requirepass", "secret")
    with pytest.raises(BrokerAuthFailed, match="refused user default"):
        await ping(endpoint)
    assert await ping(replace(endpoint, password="secret")) == b"PONG"


@pytest.mark.parametrize(
    ("options", "version"),
    [((), r"is 6\.2\.\d+"), (("--rename-command", "HELLO", ""), r"is older than 6\.0")],
)
def test_an_old_redis_is_refused_with_the_minimum_version(tmp_path, options, version):
    with (
        RedisServer(tmp_path, *options, program=tools.program("redis-6", "redis-server")) as old,
        pytest.raises(BrokerUnsupported, match=rf"{version}: use 7\.0 or later"),
    ):
        asyncio.run(ping(Endpoint.parse(old.url)))


async def test_a_client_certificate_is_taken_from_memory(tmp_path):
    authority = trustme.CA()
    ours, strangers = authority.issue_cert("operator"), trustme.CA().issue_cert("operator")

    def showing(cert, key):
        texts = cert.cert_chain_pems[0].bytes().decode(), key.private_key_pem.bytes().decode()
        return replace(over_tls(server, authority), cert_text=texts[0], key_text=texts[1])

    with RedisServer(tmp_path, "--tls-auth-clients", "yes", tls=authority) as server:
        assert await ping(showing(ours, ours)) == b"PONG"
        together = ours.private_key_and_cert_chain_pem.bytes().decode()
        assert await ping(replace(over_tls(server, authority), cert_text=together)) == b"PONG"
        for refused in (over_tls(server, authority), showing(strangers, strangers)):
            with pytest.raises(BrokerError, match="cannot be reached"):
                await ping(refused)
        for unusable in (showing(ours, strangers), replace(refused, cert_text="x" * 2**21)):
            with pytest.raises(BrokerError, match="not a matching pair"):
                await ping(unusable)


def test_a_worker_picks_up_a_renewed_client_certificate(tmp_path, start_worker):
    authority = trustme.CA()
    files = {f"redis_{name}_file": tmp_path / name for name in ("ca", "cert", "key")}

    def issue(by):
        cert = by.issue_cert("worker")
        cert.cert_chain_pems[0].write_to_path(files["redis_cert_file"])
        cert.private_key_pem.write_to_path(files["redis_key_file"])

    authority.cert_pem.write_to_path(files["redis_ca_file"])
    issue(by=trustme.CA())
    with RedisServer(tmp_path / "redis", "--tls-auth-clients", "yes", tls=authority) as server:
        bus = BullBus(server.client)
        run = bus.dispatch("echo", "x" * 2**20)
        worker = start_worker(redis_url=f"rediss://127.0.0.1:{server.tls_port}", **files)
        until(lambda: "cannot be reached" in worker.log)
        assert not bus.results()
        issue(by=authority)
        assert bus.result(run)["output"] == "x" * 2**20


async def test_verification_is_relaxed_only_as_far_as_the_url_says(tmp_path):
    authority, stranger = trustme.CA(), trustme.CA()
    with RedisServer(tmp_path, tls=authority, name="redis.infra") as server:
        with pytest.raises(BrokerError, match=r"not for 127\.0\.0\.1.*ssl_check_hostname=false"):
            await ping(over_tls(server, authority))
        assert await ping(over_tls(server, authority, query="?ssl_check_hostname=false"))
        with pytest.raises(BrokerError, match="certificate verify failed"):
            await ping(over_tls(server, stranger, query="?ssl_check_hostname=false"))
        assert await ping(over_tls(server, stranger, query="?ssl_cert_reqs=none"))


async def test_a_private_ca_takes_the_place_of_the_systems(tmp_path, monkeypatch):
    public = trustme.CA()
    with RedisServer(tmp_path, tls=public) as server:
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert await ping(Endpoint.parse(f"rediss://127.0.0.1:{server.tls_port}"))
        with pytest.raises(BrokerError, match="certificate verify failed"):
            await ping(over_tls(server, trustme.CA()))


async def test_a_node_known_by_ip_may_bear_the_name_that_was_configured(tmp_path):
    authority = trustme.CA()
    with RedisServer(tmp_path, tls=authority, name="redis.infra") as replica:
        by_ip = HostPort("127.0.0.1", replica.tls_port)
        assert await ping(over_tls(replica, authority, "redis.infra").node(by_ip))
        with pytest.raises(BrokerError, match=r"not for 127\.0\.0\.1 or other\.infra"):
            await ping(over_tls(replica, authority, "other.infra").node(by_ip))


async def test_the_primary_that_a_sentinel_names_by_ip_is_verified_by_name(tmp_path):
    authority = trustme.CA()
    with RedisServer(tmp_path / "primary", tls=authority, name="localhost") as primary:
        sentinel = RedisServer(tmp_path / "sentinel", "--sentinel", tls=authority, name="localhost")
        (config := sentinel.folder / "sentinel.conf").write_text(
            f"sentinel monitor main 127.0.0.1 {primary.tls_port} 1\n"
        )
        sentinel.config_file = [str(config)]
        with sentinel:
            endpoint = replace(over_tls(sentinel, authority, "localhost"), master_name="main", db=3)
            async with RedisConnection(endpoint) as connection:
                await connection.call("SET", "key", 1)
        assert list(primary.client.info("keyspace")) == ["db3"]


async def test_a_ca_without_optional_extensions_is_trusted_on_any_python(tmp_path, monkeypatch):
    def strict(**options):
        context = usual(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT  # as from Python 3.13
        return context

    usual = ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", strict)
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "managed")])
    day = datetime.timedelta(days=1)
    lacks_key_usage = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    authority = trustme.CA.from_pem(
        lacks_key_usage.public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )
    with RedisServer(tmp_path, tls=authority) as server:
        assert await ping(over_tls(server, authority)) == b"PONG"


@pytest.mark.parametrize("hook", ["password", "login", "provider"])
def test_a_worker_outlives_its_password(server, journal, start_worker, hook):
    def expire(password):
        server.client.execute_command(
            "ACL", "SETUSER", "cloud", "reset", "on", f">{password}", "~*", "&*", "+@all"
        )
        server.client.client_kill_filter(user="cloud")

    bus, token = BullBus(server.client), journal.folder / "password"
    expire("first")
    worker = start_worker(
        redis_url=server.url.replace("//", "//cloud@"),
        redis_credentials=f"tests.apps.cloud_login:{hook}",
    )
    until(lambda: "raised FileNotFoundError" in worker.log)  # the cloud's endpoint is down
    token.write_text("first")
    assert bus.result(bus.dispatch("echo", 1))["output"] == 1

    expire("second")
    token.write_text("second")

    assert bus.result(bus.dispatch("echo", 2))["output"] == 2
    assert "first" not in worker.log


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"redis_credentials": "tests.apps.cloud_login:nope"}, "cannot be imported"),
        ({"redis_credentials": "tests.apps.cloud_login:os"}, "is not a function"),
        ({"redis_credentials": "tests.apps.cloud_login:nothing"}, "must return a password"),
        ({"redis_cert_file": "nope.pem"}, "redis-cert-file: there is no file nope.pem"),
        ({"redis_cert_file": __file__}, "needs a Redis URL that starts with rediss://"),
        ({"redis_key_file": __file__}, "needs redis-cert-file"),
    ],
)
def test_a_way_in_that_can_never_work_stops_the_worker(server, start_worker, settings, message):
    worker = start_worker(redis_url=server.url, **settings)
    assert worker.exit_code() == 2
    assert message in worker.log.splitlines()[-1]


async def test_a_call_outlasts_its_timeout_for_as_long_as_bytes_move(server):
    value = b"x" * 12 * 2**20
    with Proxy(server.port) as proxy:
        proxy.bytes_a_second = 4 * 2**20  # so each call takes at least 3 s
        async with RedisConnection(Endpoint.parse(f"redis://127.0.0.1:{proxy.port}"), 2) as slow:
            await slow.call("SET", "key", value)
            assert await slow.call("GET", "key") == value

            reading = asyncio.create_task(slow.call("GET", "key"))
            await asyncio.sleep(0.3)
            proxy.go_silent()
            with pytest.raises(BrokerError, match="gave no answer in 2s"):
                await reading


async def test_a_command_whose_reply_is_lost_is_not_sent_again(server):
    with Proxy(server.port) as proxy:
        endpoint = Endpoint.parse(f"redis://127.0.0.1:{proxy.port}?retry_on_timeout=true")
        async with RedisConnection(endpoint, ping_if_idle=True) as connection:
            proxy.lose_reply_with = b":424242"
            with pytest.raises(BrokerError):
                await connection.call("INCRBY", "key", 424242)
            assert await connection.call("GET", "key") == b"424242"


@pytest.mark.parametrize("loop_runs_meanwhile", [True, False])
async def test_clients_work_after_redis_closes_idle_connections(server, bus, loop_runs_meanwhile):
    async def use():
        await client.start_run("flow")
        await dispatcher.dispatch("echo")
        await dispatcher.cancel("run")

    async with (
        Client(server.url, transport=bus.transport) as client,
        Dispatcher(server.url, transport=bus.transport) as dispatcher,
    ):
        await use()
        assert server.client.client_kill_filter(_type="normal", skipme=True) == 3
        await asyncio.sleep(0.01) if loop_runs_meanwhile else time.sleep(1)
        await use()

    assert (len(bus.messages("start-run")), bus.waiting("echo")) == (2, 2)
