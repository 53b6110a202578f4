"""How one process's connections make do when the server has too few to give.

- A connection that cannot open sends its calls through one that has, so running steps finish.
- A worker needs two of its own before it claims: one for jobs, and one for renewals. An idle worker
  that cannot get both gives up all that it has. Otherwise many workers could each hold one, and
  wait for ever for another.
"""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakSet

from durable_pools.logs import ThrottledLog
from durable_pools.queues.postgres.connecting import Driver
from durable_pools.queues.postgres.connection import PostgresConnection
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.postgres.errors import NoConnectionsLeft

log = logging.getLogger(__name__)

_BORROW_SECONDS = 5  # before a connection that the server refused is tried again
_MAX_BACK_OFF_SECONDS = 0.5  # random, so that workers do not keep asking at the same moment


class ConnectionGroup:
    """The connections that one process has to one database."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.members: WeakSet[SharedConnection] = WeakSet()
        self.shortage: str | None = None  # the server's refusal, until `reserve` next succeeds
        self.throttled = ThrottledLog(log)

    async def reserve(self, *needed: "SharedConnection") -> None:
        """Opens all of these, or else closes them and the spare ones and raises."""
        try:
            for each in needed:
                if not each.is_busy:
                    await each.drop_if_dead()
                    await each.open()
        except NoConnectionsLeft as error:
            self.shortage = str(error)
            for each in (*needed, *(x for x in self.members if x.is_spare)):
                await each.close_when_idle()
            await asyncio.sleep(random.uniform(0, _MAX_BACK_OFF_SECONDS))
            raise
        self.shortage = None


class SharedConnection(PostgresConnection):
    def __init__(self, group: ConnectionGroup, timeout: float, is_spare: bool = False) -> None:
        """A spare connection is not opened while the group lacks the ones that it needs."""
        super().__init__(group.database, timeout)
        self.is_spare = is_spare
        self._group = group
        self._borrow_until = 0.0
        group.members.add(self)

    @property
    def is_busy(self) -> bool:
        return self._driver is not None and self._lock.locked()

    async def open(self) -> None:
        """Unlike `connect`, it does not settle for another member's connection."""
        async with super()._turn():
            pass

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[Driver]:
        chosen = self if self._driver else await self._open_or_borrow()
        async with PostgresConnection._turn(chosen) as driver:
            yield driver

    async def _open_or_borrow(self) -> "SharedConnection":
        if time.monotonic() < self._borrow_until and (lender := self._lender()):
            return lender
        try:
            if self.is_spare and self._group.shortage:
                raise NoConnectionsLeft(self._group.shortage)
            await self.open()
        except NoConnectionsLeft as error:
            if (lender := self._lender()) is None:
                raise
            self._borrow_until = time.monotonic() + _BORROW_SECONDS
            self._group.throttled.warn("shortage", f"making do with fewer connections: {error}")
            return lender
        return self

    def _lender(self) -> "SharedConnection | None":
        """A member that is open, and idle if any is."""
        members = (each for each in self._group.members if each._driver)
        return min(members, key=lambda each: each.is_busy, default=None)
