"""Opens a connection to the primary, and checks its certificate as the app's own client does."""

import asyncio
import math
import os
import socket
import ssl
import sys
import tempfile
from collections.abc import Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import IO, Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_attempts_async

from durable_pools.queues.errors import BrokerUnsupported
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.postgres.errors import KEPT_WAITING

Driver = psycopg.AsyncConnection[Any]
_T = TypeVar("_T")

_OLDEST_VERSION = 14


async def connect_to_primary(database: Database, timeout: float) -> Driver:
    """Tries each address of each host in turn.

    libpq could pick the primary itself, but it trusts what it is told while logging in. PgBouncer
    repeats what the server told it long ago, perhaps before a promotion. So we ask with a query.
    """
    failures = []
    with _ca_file(database) as ca_file:
        for attempt in await conninfo_attempts_async(_parameters(database, ca_file)):
            try:
                return await _connect_if_writable(database, attempt, timeout)
            except psycopg.OperationalError as error:
                failures.append(str(error))
            except TimeoutError:  # after the login
                host = attempt.get("host")
                failures.append(f"{host} gave no answer in {timeout:g}s, {KEPT_WAITING}")
    raise psycopg.OperationalError("; ".join(dict.fromkeys(failures)))


async def within(timeout: float, driver: Driver, call: Coroutine[Any, Any, _T]) -> _T:
    """On a timeout or a cancellation, it shuts the socket, and does not cancel psycopg's call.

    Cancelled, psycopg would open another connection to cancel the statement, and would then go on
    waiting for a server that may be gone.
    """
    task = asyncio.create_task(call)
    try:
        async with asyncio.timeout(timeout):
            return await asyncio.shield(task)
    finally:
        if not task.done():
            with (
                suppress(OSError, psycopg.Error),
                socket.socket(fileno=os.dup(driver.fileno())) as duplicate,
            ):
                duplicate.shutdown(socket.SHUT_RDWR)
            await asyncio.gather(task, return_exceptions=True)


async def _connect_if_writable(
    database: Database, attempt: dict[str, Any], timeout: float
) -> Driver:
    async with AsyncExitStack() as on_failure:
        driver = await psycopg.AsyncConnection.connect(
            **attempt, connect_timeout=math.ceil(timeout), autocommit=True, prepare_threshold=None
        )
        on_failure.push_async_callback(driver.close)
        version = driver.info.server_version // 10_000
        encoding = driver.info.parameter_status("server_encoding")
        if version < _OLDEST_VERSION or encoding not in ("UTF8", None):
            raise BrokerUnsupported(
                f"PostgreSQL at {database} is version {version} with the encoding {encoding}: it "
                f"must be version {_OLDEST_VERSION} or later, with UTF8"
            )
        answer = await within(timeout, driver, driver.execute("SHOW transaction_read_only"))
        if await answer.fetchone() != ("off",):
            raise psycopg.OperationalError(f"{driver.info.host}:{driver.info.port} is read-only")
        on_failure.pop_all()
    return driver


def _parameters(database: Database, ca_file: str | None) -> dict[str, Any]:
    options = dict(database.options)
    return {
        "host": ",".join(host.name for host in database.hosts),
        "port": ",".join(str(host.port) for host in database.hosts),
        "dbname": database.name,
        "user": database.username,
        "password": database.password,
        "application_name": "durable-pools",
        "client_encoding": "UTF8",
        "target_session_attrs": "any",
        **options,
        **_tls_parameters(options, ca_file),
    }


def _tls_parameters(options: dict[str, str], ca_file: str | None) -> dict[str, str | None]:
    """libpq's parameters for what the URL means to node-postgres, the app's own client.

    To node-postgres, any mention of TLS but `disable` and `no-verify` asks for a checked
    certificate. To libpq, `require` accepts any certificate.
    """
    mode = options.get("sslmode") or os.environ.get("PGSSLMODE")
    if not ca_file:  # which is checked whatever the URL says
        if mode == "no-verify":
            return {"sslmode": "require", "sslrootcert": None}
        if mode == "disable" or not (mode or {"sslcert", "sslkey", "sslrootcert"} & options.keys()):
            return {}
        ca_file = options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    if ca_file and ca_file != "system":
        return {"sslmode": mode if mode == "verify-ca" else "verify-full", "sslrootcert": ca_file}
    # Anyone can get a certificate from a public CA, so with those the name is always checked.
    return {"sslmode": "verify-full", "sslrootcert": ssl.get_default_verify_paths().cafile}


@contextmanager
def _ca_file(database: Database) -> Iterator[str | None]:
    """libpq takes CAs only from a file, and the operator's pod has no folder that it may write."""
    if database.ca_text is None:
        yield database.ca_file
        return
    with _unnamed_file() as file:
        file.write(database.ca_text)
        file.seek(0)
        yield f"/dev/fd/{file.fileno()}"


def _unnamed_file() -> IO[str]:
    if sys.platform == "linux":
        return os.fdopen(os.memfd_create("ca"), "w+")
    return tempfile.TemporaryFile("w+")
