"""One PostgreSQL connection that never sends a call twice and never waits for ever.

A call's statements go in one message, with their COMMIT. The server reads all of a message before
it runs any, so a worker that dies or freezes leaves no row locked. Nothing lasts beyond the
transaction, so PgBouncer can give the connection to another client.

psycopg quotes ids, names and numbers into that message's text. Users' data is bound: see
payloads.py.

Limits and fairness are decided in Python, so they use `read_then_write`, which takes two messages.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple, Self

import psycopg
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.sql import Identifier

from durable_pools.queues.errors import BrokerError, BrokerRefused
from durable_pools.queues.postgres.connecting import Driver, connect_to_primary, within
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.postgres.errors import LockTimedOut, explain
from durable_pools.queues.postgres.payloads import Bindings
from durable_pools.queues.postgres.sql import source

Rows = list[tuple[Any, ...]]

_IDLE_SECONDS = 0.5  # after which `drop_if_dead` checks the connection
_END_IF_IDLE = "SET LOCAL idle_in_transaction_session_timeout = '1s'"
# The driver does not report progress, so a call's timeout allows for its bytes on a slow link.
_SLOW_BYTES_PER_SECOND = 128 * 1024


class Statement(NamedTuple):
    name: str  # of a query in the folder sql
    values: Mapping[str, Any] = {}


class PostgresConnection:
    """Connects on first use, and again after an error."""

    def __init__(self, database: Database, timeout: float = 10) -> None:
        self.database = database
        self.jobs_table = Identifier(*database.jobs_table.split(".")).as_string()
        self._timeout = timeout
        self._used_at = 0.0
        self._driver: Driver | None = None
        self._lock = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def fetch(self, name: str, /, **values: Any) -> Rows:
        return (await self.run([Statement(name, values)]))[0]

    async def run(
        self, statements: Sequence[Statement], reply_bytes: int = 0, lock_timeout_ms: int = 0
    ) -> list[Rows]:
        """The rows of each statement. `reply_bytes` extends the timeout for a large reply.

        Given a `lock_timeout_ms`, it raises LockTimedOut rather than wait longer for a lock.
        """
        if not statements:
            return []
        bindings = Bindings()
        statements = [Statement(name, bindings.take_from(values)) for name, values in statements]
        extra_bytes = reply_bytes + bindings.size
        async with self._turn() as driver:
            after = []
            if bindings.size:
                timeout = self._timeout_for(extra_bytes)
                await within(timeout, driver, driver.wait(bindings.begin(driver.pgconn, timeout)))
                after = ["COMMIT"]
            return await self._send(driver, [], statements, after, extra_bytes, lock_timeout_ms)

    async def dry_run(self, statements: Sequence[Statement]) -> list[Rows]:
        """Like `run`, but whatever the statements change is rolled back."""
        async with self._turn() as driver:
            return await self._send(driver, ["BEGIN"], statements, ["ROLLBACK"])

    async def read_then_write(
        self, reads: Sequence[Statement], decide: Callable[[list[Rows]], Sequence[Statement]]
    ) -> list[Rows]:
        """One transaction of two messages. Returns the rows of the statements that `decide` gives.

        If the second message takes over a second to come, the server ends the connection. So a
        frozen worker holds its locks for no longer than that. Neither message can have Payloads.
        """
        async with self._turn() as driver:
            found = await self._send(driver, ["BEGIN", _END_IF_IDLE], reads, [])
            return await self._send(driver, [], decide(found), ["COMMIT"])

    async def connect(self) -> None:
        """Does nothing if it is connected."""
        async with self._turn():
            pass

    async def drop_if_dead(self) -> None:
        """For a caller that could not safely send its next call again.

        During a pause, the server, a pooler or a NAT may have dropped the connection silently.
        """
        if self._driver is not None and time.monotonic() - self._used_at > _IDLE_SECONDS:
            with suppress(BrokerError):
                async with self._turn() as driver:
                    await within(self._timeout, driver, driver.execute("SELECT"))

    async def close(self) -> None:
        driver, self._driver = self._driver, None
        if driver is not None:
            await driver.close()

    async def close_when_idle(self) -> None:
        async with self._lock:
            await self.close()

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[Driver]:
        """One caller's turn on the connection, in which any error becomes a BrokerError."""
        async with self._lock:
            try:
                if self._driver is None:
                    self._driver = await connect_to_primary(self.database, self._timeout)
                yield self._driver
                self._used_at = time.monotonic()
            except BaseException as error:
                explained = self._explain(error)
                is_usable = False
                try:
                    if isinstance(explained, BrokerRefused | LockTimedOut):
                        is_usable = await self._roll_back()
                finally:
                    if not is_usable:
                        await self.close()
                raise explained from None

    async def _roll_back(self) -> bool:
        """Ends any transaction that an error has left open. Returns whether that worked."""
        if (driver := self._driver) is None:
            return False
        if driver.info.transaction_status != TransactionStatus.IDLE:
            with suppress(psycopg.Error, OSError):
                await within(self._timeout, driver, driver.execute("ROLLBACK"))
        return driver.info.transaction_status == TransactionStatus.IDLE

    async def _send(
        self,
        driver: Driver,
        before: list[str],
        statements: Sequence[Statement],
        after: list[str],
        extra_bytes: int = 0,
        lock_timeout_ms: int = 0,
    ) -> list[Rows]:
        cursor = psycopg.AsyncClientCursor(driver)
        texts = [cursor.mogrify(source(name, self.jobs_table), v) for name, v in statements]
        timeout = self._timeout_for(sum(map(len, texts)) + extra_bytes)
        timeouts = {"timeout_ms": round(timeout * 1000), "lock_timeout_ms": lock_timeout_ms}
        message = ";".join([*before, source("begin", "") % timeouts, *texts, *after])
        await within(timeout, driver, cursor.execute(message.encode(errors="replace")))
        return [await cursor.fetchall() async for _ in cursor.results() if _has_rows(cursor)][1:]

    def _timeout_for(self, size: int) -> float:
        return self._timeout + size / _SLOW_BYTES_PER_SECOND

    def _explain(self, error: BaseException) -> BaseException:
        if isinstance(error, TimeoutError):
            return BrokerError(
                f"PostgreSQL at {self.database} gave no answer in {self._timeout:g}s"
            )
        if isinstance(error, psycopg.Error | OSError):
            return explain(error, self.database)
        return error


def _has_rows(cursor: psycopg.AsyncClientCursor[Any]) -> bool:
    """Whether the cursor's current result is a set of rows, even an empty one."""
    return bool(cursor.pgresult and cursor.pgresult.status == ExecStatus.TUPLES_OK)
