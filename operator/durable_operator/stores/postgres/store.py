"""What the operator does on one broker's PostgreSQL, besides the loops that every store has."""

from collections import deque
from collections.abc import Callable

from durable_operator.brokers.status import Health
from durable_operator.model.problems import Problem
from durable_operator.model.users import FoundUser
from durable_operator.pools.observation import DeadWorkers
from durable_operator.stores.directives import EMPTY, LEFT_BEHIND, Documents
from durable_operator.stores.loops import StoreLoops
from durable_operator.stores.postgres.survey import Survey, survey
from durable_operator.stores.store import Listener, StoreSettings
from durable_pools.queues.errors import BrokerAuthFailed, BrokerError, BrokerUnsupported
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.postgres import values
from durable_pools.queues.postgres.connection import Connection, TableUnusable
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.postgres.observer import PostgresObserver
from durable_pools.queues.postgres.queue import PostgresQueue
from durable_pools.queues.protocols import Queue
from durable_pools.wire.directives import MAX_DIRECTIVES_BYTES

_TIMEOUT = 10  # seconds. A call shows no progress while the server counts a long backlog.
_FOR_GOOD = 100 * 365 * 24 * 3600  # seconds. Every row of ours has an expiry.
_MOST_IDS = 16  # that are remembered of the table


class _OneDatabase:
    """Implements Observers."""

    def __init__(self, database: Database) -> None:
        self.connection = Connection(database, _TIMEOUT)

    def of(self, database: int) -> PostgresObserver:
        return PostgresObserver(self.connection)


class PostgresStore(StoreLoops):
    """Implements Store. Its roles are made elsewhere."""

    _job_cost = 0.5  # it counts a queue row by row
    _for_waking: _OneDatabase
    _for_reading: _OneDatabase

    def __init__(
        self, settings: StoreSettings, listener: Listener, may_write: Callable[[], bool]
    ) -> None:
        super().__init__(settings, listener, may_write)
        assert isinstance(settings.endpoint, Database)
        self._database = settings.endpoint
        self._for_waking = _OneDatabase(self._database)
        self._for_reading = _OneDatabase(self._database)
        self._survey: Survey | None = None
        self._ids: deque[str] = deque(maxlen=_MOST_IDS)

    async def run(self) -> None:
        await self._run()

    def has_user(self, name: str) -> bool:
        return True

    def user_problem(self, name: str) -> Problem | None:
        return None

    def found_user(self, name: str) -> FoundUser | None:
        return FoundUser()

    async def _look_at_server(self) -> Problem | None:
        before, found = self._survey, await survey(self._for_reading.connection)
        self._survey = found
        if found.id not in self._ids:
            self._ids.append(found.id)
        if before and found != before:  # it may be another server now
            await self._for_waking.connection.close_when_idle()
            self._directives.write_all_soon()
        return found.problem

    def _assess(self, problem: Problem | None) -> Health:
        facts = self._survey.facts if self._survey else None
        return Health(problem, facts, frozenset(self._ids), not self._problems["survey"])

    def _explain(self, error: BrokerError, part: str) -> Problem:
        cause = str(error).rstrip(".")
        if isinstance(error, BrokerUnsupported):
            return Problem("BrokerUnsupported", f"{cause}.")
        if isinstance(error, BrokerAuthFailed):
            mend = "Mend the Secret that the broker's spec.postgres.credentialsSecretRef names."
            return Problem("BrokerAuthFailed", f"{cause}. {mend}")
        if isinstance(error, TableUnusable):
            mend = "Give the operator's role USAGE on the schema, and its rights on the jobs table."
            return Problem("GrantMissing", f"{cause}. {mend}")
        mend = "Check that it is running, and the broker's spec.postgres."
        return Problem("BrokerUnreachable", f"{cause}. {mend}")

    async def _put_documents(self, database: int, documents: Documents) -> None:
        connection = self._for_reading.connection
        wanted = {key: text for key, text in documents.items() if text and text != EMPTY}
        others = [key for key in documents if key not in wanted]
        found = zip(others, await values.get(connection, others, MAX_DIRECTIVES_BYTES), strict=True)
        left = {key: documents[key] or text for key, text in found if isinstance(text, bytes)}
        lives = (wanted, _FOR_GOOD), (left, LEFT_BEHIND)
        await connection.run([values.put(texts, life) for texts, life in lives if texts])

    def _open_queue(self, dead: DeadWorkers, options: LeaseOptions) -> Queue:
        return PostgresQueue(self._database, dead.queues, options)

    async def _disconnect(self) -> None:
        await self._for_waking.connection.close()
        await self._for_reading.connection.close()
