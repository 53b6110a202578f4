"""One PostgreSQL connection that never sends a call twice and never waits for ever.

Most calls are one message of several statements. The server runs it as one transaction, and commits
without hearing from us again. So a worker that dies or freezes leaves no row locked. Nothing lasts
beyond the transaction, so PgBouncer can give the connection to another client. A message of several
statements cannot carry parameters, so psycopg quotes the values into its text.

Limits and fairness are decided in Python, so they use `read_then_write`, which takes two messages.
"""

import asyncio
import math
import os
import re
import socket
import ssl
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import IO, Any, NamedTuple, Self

import psycopg
from psycopg.sql import Identifier

from durable_pools.queues.errors import (
    BrokerAuthFailed,
    BrokerError,
    BrokerRefused,
    BrokerUnsupported,
)
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.postgres.sql import source

Rows = list[tuple[Any, ...]]

_OLDEST_VERSION = 14
_IDLE_SECONDS = 0.5  # after which `drop_if_dead` checks the connection
_END_IF_IDLE = "SET LOCAL idle_in_transaction_session_timeout = '1s'"
# The driver does not report progress, so a call's timeout allows for its bytes on a slow link.
_SLOW_BYTES_PER_SECOND = 128 * 1024
# The codes of errors that are about the connection or the moment, and not about the statement:
# connections, a read-only server, deadlocks, too many clients, locks, timeouts and shutdowns.
_TRANSIENT = ("08", "25006", "25P03", "40", "53300", "55P03", "57")
# An error that comes while connecting has no code, only its text.
_NOT_LOGGED_IN = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf"
    r'|role ".*" (does not exist|is not permitted)'
)
_NO_CONNECTIONS_LEFT = re.compile("too many (clients|connections)|connection slots|no more conn")


class Statement(NamedTuple):
    name: str  # of a query in the folder sql
    values: Mapping[str, Any] = {}


class TableUnusable(BrokerRefused):
    """A table, a column or a grant is missing, so a call about any other queue would fail too."""


class NoConnectionsLeft(BrokerError):
    """The server, the database, the role or a pooler allows no more connections."""


class PostgresConnection:
    """Connects on first use, and again after an error."""

    def __init__(self, database: Database, timeout: float = 10) -> None:
        self.database = database
        self.jobs_table = Identifier(*database.jobs_table.split(".")).as_string()
        self._timeout = timeout
        self._used_at = 0.0
        self._client: psycopg.AsyncConnection[Any] | None = None
        self._lock = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def fetch(self, name: str, /, **values: Any) -> Rows:
        return (await self.run([Statement(name, values)]))[0]

    async def run(self, statements: Sequence[Statement], reply_bytes: int = 0) -> list[Rows]:
        """The rows of each statement. `reply_bytes` extends the timeout for a large reply."""
        if not statements:
            return []
        async with self._cursor() as cursor:
            return await self._send(cursor, [], statements, [], reply_bytes)

    async def read_then_write(
        self, reads: Sequence[Statement], decide: Callable[[list[Rows]], Sequence[Statement]]
    ) -> list[Rows]:
        """One transaction of two messages. Returns the rows of the statements that `decide` gives.

        If the second message takes over a second to come, the server ends the connection. So a
        frozen worker holds its locks for no longer than that.
        """
        async with self._cursor() as cursor:
            try:
                found = await self._send(cursor, ["BEGIN", _END_IF_IDLE], reads, [])
                return await self._send(cursor, [], decide(found), ["COMMIT"])
            except BaseException:
                await self.close()  # this rolls the transaction back
                raise

    async def connect(self) -> None:
        """Does nothing if it is connected."""
        async with self._cursor():
            pass

    async def drop_if_dead(self) -> None:
        """For a caller that could not safely send its next call again.

        During a pause, the server, a pooler or a NAT may have dropped the connection silently.
        """
        if self._client is not None and time.monotonic() - self._used_at > _IDLE_SECONDS:
            with suppress(BrokerError):
                async with self._cursor() as cursor:
                    await self._execute(cursor, "SELECT", self._timeout)

    async def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            await client.close()

    async def close_when_idle(self) -> None:
        async with self._lock:
            await self.close()

    @asynccontextmanager
    async def _cursor(self) -> AsyncIterator[psycopg.AsyncClientCursor[Any]]:
        """One caller's turn on the connection, in which any error becomes a BrokerError."""
        async with self._lock:
            try:
                yield psycopg.AsyncClientCursor(self._client or await self._connect())
                self._used_at = time.monotonic()
            except BaseException as error:
                explained = self._explain(error)
                if not isinstance(explained, BrokerRefused):
                    await self.close()
                raise explained from None

    async def _send(
        self,
        cursor: psycopg.AsyncClientCursor[Any],
        before: list[str],
        statements: Sequence[Statement],
        after: list[str],
        reply_bytes: int = 0,
    ) -> list[Rows]:
        texts = [cursor.mogrify(source(name, self.jobs_table), v) for name, v in statements]
        timeout = self._timeout + (sum(map(len, texts)) + reply_bytes) / _SLOW_BYTES_PER_SECOND
        begin = source("begin", "") % {"timeout_ms": round(timeout * 1000)}
        await self._execute(cursor, ";".join([*before, begin, *texts, *after]), timeout)
        return [await cursor.fetchall() async for _ in cursor.results() if _has_rows(cursor)][1:]

    @staticmethod
    async def _execute(
        cursor: psycopg.AsyncClientCursor[Any], message: str, timeout: float
    ) -> None:
        """On a timeout or a cancellation, it shuts the socket, and does not cancel psycopg's call.

        Cancelled, psycopg would open another connection to cancel the statement, and would then go
        on waiting for a server that may be gone.
        """
        call = asyncio.create_task(cursor.execute(message.encode(errors="replace")))
        try:
            async with asyncio.timeout(timeout):
                await asyncio.shield(call)
        finally:
            if not call.done():
                with (
                    suppress(OSError, psycopg.Error),
                    socket.socket(fileno=os.dup(cursor.connection.fileno())) as duplicate,
                ):
                    duplicate.shutdown(socket.SHUT_RDWR)
                await asyncio.gather(call, return_exceptions=True)

    async def _connect(self) -> psycopg.AsyncConnection[Any]:
        database = self.database
        with _ca_file(database) as ca_file:
            self._client = client = await psycopg.AsyncConnection.connect(
                **_parameters(database, ca_file),
                connect_timeout=math.ceil(self._timeout),
                autocommit=True,
                prepare_threshold=None,
            )
        version = client.info.server_version // 10_000
        encoding = client.info.parameter_status("server_encoding")
        if version < _OLDEST_VERSION or encoding not in ("UTF8", None):
            raise BrokerUnsupported(
                f"PostgreSQL at {database} is version {version} with the encoding {encoding}: it "
                f"must be version {_OLDEST_VERSION} or later, with UTF8"
            )
        return client

    def _explain(self, error: BaseException) -> BaseException:
        where = f"PostgreSQL at {self.database}"
        if isinstance(error, TimeoutError):
            return BrokerError(f"{where} gave no answer in {self._timeout:g}s")
        if not isinstance(error, psycopg.Error | OSError):
            return error
        code, text = "", " ".join(str(error).split())
        if isinstance(error, psycopg.Error) and error.sqlstate:
            # The rest of an error quotes the statement or the row, and so may hold users' data.
            code, text = error.sqlstate, error.diag.message_primary or error.sqlstate
        if code.startswith("28") or (not code and _NOT_LOGGED_IN.search(text)):
            return BrokerAuthFailed(f"{where} refused user {self.database.username}: {text}")
        if not code and _NO_CONNECTIONS_LEFT.search(text):
            return NoConnectionsLeft(f"{where} cannot be reached: {text}")
        if isinstance(error, psycopg.DataError) or (code and not code.startswith(_TRANSIENT)):
            is_about_table = code.startswith("42") and "row-level security" not in text
            kind = TableUnusable if is_about_table else BrokerRefused
            return kind(f"{where} refused a statement: {text}")
        return BrokerError(f"{where} cannot be reached: {text}")


def _has_rows(cursor: psycopg.AsyncClientCursor[Any]) -> bool:
    """Whether the cursor's current result is a set of rows, even an empty one."""
    return bool(cursor.pgresult and cursor.pgresult.status == psycopg.pq.ExecStatus.TUPLES_OK)


def _parameters(database: Database, ca_file: str | None) -> dict[str, Any]:
    parameters = {
        "host": ",".join(host.name for host in database.hosts),
        "port": ",".join(str(host.port) for host in database.hosts),
        "dbname": database.name,
        "user": database.username,
        "password": database.password,
        "application_name": "durable-pools",
        "client_encoding": "UTF8",
        "target_session_attrs": "read-write",
        **dict(database.options),
    }
    mode = parameters.get("sslmode")
    if ca_file:  # whatever the URL says, only verify-ca leaves the host's name unchecked
        mode = mode if mode == "verify-ca" else "verify-full"
        return parameters | {"sslrootcert": ca_file, "sslmode": mode}
    if mode in ("verify-ca", "verify-full"):  # libpq would look only in the home folder
        return {"sslrootcert": ssl.get_default_verify_paths().cafile} | parameters
    return parameters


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
