"""Certificates, promotions and servers that have few connections left."""

import asyncio
from dataclasses import replace

import psycopg
import pytest
import trustme

from durable_pools.queues.errors import BrokerError
from durable_pools.queues.postgres.connection import PostgresConnection
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.postgres.errors import NoConnectionsLeft, explain
from tests.integration.stores import OPTIONS, claim
from tests.support.postgres_server import PostgresServer, pgbouncer
from tests.support.waiting import throughout, until

UNKNOWN_CA, WRONG_NAME = "certificate verify failed", "does not match host name"


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def with_tls(authority):
    """Its certificate is for localhost, and not for 127.0.0.1."""
    with PostgresServer(authority, "localhost") as server:
        yield server


async def connect(url, **changes):
    async with PostgresConnection(replace(Database.parse(url), **changes)) as connection:
        await connection.connect()


@pytest.mark.parametrize(
    ("options", "host", "trusted_by", "refusal"),
    [
        ("ssl=true", "localhost", None, UNKNOWN_CA),
        ("ssl=1", "localhost", None, UNKNOWN_CA),
        ("sslmode=require", "localhost", None, UNKNOWN_CA),
        ("sslmode=prefer", "localhost", None, UNKNOWN_CA),
        ("ssl=true&uselibpqcompat=true", "localhost", None, UNKNOWN_CA),
        ("sslmode=require", "localhost", "system", None),
        ("sslmode=verify-full&sslrootcert=system", "localhost", "system", None),
        ("sslmode=require", "127.0.0.1", "system", WRONG_NAME),
        ("sslmode=verify-ca", "127.0.0.1", "system", WRONG_NAME),
        ("sslrootcert={ca}", "127.0.0.1", None, WRONG_NAME),
        ("sslmode=require&sslrootcert={ca}", "127.0.0.1", None, WRONG_NAME),
        ("sslmode=require&sslrootcert={ca}", "localhost", None, None),
        ("sslmode=require&sslrootcert={ca}&uselibpqcompat=true", "127.0.0.1", None, None),
        ("sslmode=require&uselibpqcompat=true", "127.0.0.1", None, None),
        ("sslmode=no-verify", "127.0.0.1", None, None),
        ("ssl=no-verify", "127.0.0.1", None, None),
        ("", "127.0.0.1", None, None),
        ("sslmode=verify-ca", "127.0.0.1", "broker", None),
        ("sslmode=disable", "127.0.0.1", "broker", WRONG_NAME),
        ("sslmode=prefer", "127.0.0.1", "broker", WRONG_NAME),
        ("sslmode=require", "127.0.0.1", "broker", WRONG_NAME),
        ("sslmode=no-verify", "127.0.0.1", "broker", WRONG_NAME),
    ],
)
async def test_a_certificate_is_checked_as_the_apps_own_client_does(
    with_tls, authority, tmp_path, monkeypatch, options, host, trusted_by, refusal
):
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.crt")
    trustme.CA().cert_pem.write_to_path(public := tmp_path / "public.crt")
    monkeypatch.setenv("SSL_CERT_FILE", str(ca if trusted_by == "system" else public))
    url = f"postgresql://worker:secret@{host}:{with_tls.port}/postgres?{options.format(ca=ca)}"
    connecting = connect(url, ca_text=ca.read_text() if trusted_by == "broker" else None)
    if refusal:
        with pytest.raises(BrokerError, match=f"{refusal}.* caSecretRef"):
            await connecting
    else:
        await connecting


async def test_a_server_is_used_once_it_is_promoted_whatever_pgbouncer_remembers(postgres):
    with PostgresServer() as server:
        server.restart_as_standby()
        with pgbouncer(server, connections=2) as port:
            url = server.url("postgres", "worker:secret", port)
            with pytest.raises(BrokerError, match="is read-only"):
                await connect(url)
            await connect(url.replace(f":{port}/", f":{port},127.0.0.1:{postgres.port}/"))

            with psycopg.connect(server.url("postgres")) as admin:
                admin.execute("SELECT pg_promote()")
            await connect(url)


@pytest.mark.parametrize(
    "words",
    [
        "sorry, too many clients already",
        "remaining connection slots are reserved for roles with the SUPERUSER attribute",
        "no more connections allowed (max_client_conn)",
        "Max client connections reached",
        "MaxClientsInSessionMode: max clients reached - in Session mode max clients are limited",
    ],
)
def test_each_poolers_words_for_a_lack_of_connections_are_known(words):
    error = psycopg.OperationalError(f"connection failed: FATAL:  {words}")
    assert type(explain(error, Database.parse("postgresql://db/shop"))) is NoConnectionsLeft


async def test_a_pooler_that_keeps_a_new_client_waiting_has_no_connections_left(postgres):
    """In session mode, which is its default, PgBouncer does so until another client leaves."""
    with pgbouncer(postgres, connections=1) as port:
        url = postgres.url("postgres", "worker:secret", port)
        with psycopg.connect(url) as other:
            other.execute("SELECT")
            with pytest.raises(NoConnectionsLeft):
                await PostgresConnection(Database.parse(url), timeout=3).connect()


def test_four_workers_with_room_for_four_connections_get_the_work_done(launch, bus, database):
    """Room is made for one connection as each worker starts, so each can take one of its own."""
    for room in range(1, 5):
        database(f"ALTER DATABASE {database.name} CONNECTION LIMIT {room + 1}")  # we have one
        worker = launch("echo")
        until(lambda new=worker: "too many connections" in new.log or new.is_ready)
        throughout(1, lambda new=worker: new.process.poll() is None)  # each connection is tried

    runs = [bus.dispatch("echo") for _ in range(20)]
    assert all(bus.result(run)["status"] == "completed" for run in runs)
    until(bus.heartbeats)


async def test_a_heartbeat_never_keeps_a_connection_that_a_claim_needs(store, database):
    backend = store.site.backend(None, None)
    queue = store._keep(backend.queue([store.a], OPTIONS))
    presence = store._keep(backend.presence(OPTIONS))
    store.bus.dispatch("a")
    database(f"ALTER DATABASE {database.name} CONNECTION LIMIT 2")  # we have one
    await presence.directives("durable:key")
    await queue.check_access()

    with pytest.raises(NoConnectionsLeft):
        await queue.renew([])
    with pytest.raises(NoConnectionsLeft):
        await presence.directives("durable:key")
    await asyncio.to_thread(until, lambda: not database.worker_connections())

    database(f"ALTER DATABASE {database.name} CONNECTION LIMIT 3")
    await queue.renew([])
    await presence.advertise({"a": b"{}"}, b"{}")
    assert (len(await claim(queue)), len(store.bus.heartbeats())) == (1, 1)
