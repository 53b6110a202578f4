"""What the operator does on one broker's PostgreSQL, besides the loops that every store has."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence

from durable_operator.brokers.status import Health
from durable_operator.model.objects import Key
from durable_operator.model.problems import Problem
from durable_operator.model.users import FoundUser
from durable_operator.pools.observation import DeadWorkers, Watch
from durable_operator.reasons import Reason
from durable_operator.stores.control import ControlListener, not_listening
from durable_operator.stores.directives import EMPTY, UNWANTED_TTL_SECONDS, Documents
from durable_operator.stores.loops import StoreLoops
from durable_operator.stores.postgres.survey import PostgresSurvey, survey
from durable_operator.stores.store import StoreListener, StoreSettings
from durable_pools.queues.backlog import Backlog
from durable_pools.queues.errors import BrokerAuthFailed, BrokerError, BrokerUnsupported
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.postgres import values
from durable_pools.queues.postgres.backlog import PostgresBacklog
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.postgres.errors import TableUnusable
from durable_pools.queues.postgres.layout import prefix_of
from durable_pools.queues.postgres.observer import PostgresObserver
from durable_pools.queues.postgres.queue import PostgresQueue
from durable_pools.queues.postgres.sharing import ConnectionGroup, SharedConnection
from durable_pools.queues.protocols import Queue
from durable_pools.queues.readings import Query, QueueReading
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.wire.directives import MAX_DIRECTIVES_BYTES

_TIMEOUT_SECONDS = 10  # long, because a call shows no progress while the server counts a backlog
_FOREVER_SECONDS = 100 * 365 * 24 * 3600  # each of our rows must have some expiry
_MAX_SERVER_IDS = 16  # that are remembered, since the id changes at each restart


class _OneDatabase(PostgresObserver):
    """Implements Observers. A queue that is hidden from it is unreadable, and not just empty."""

    def __init__(self, connections: ConnectionGroup) -> None:
        super().__init__(SharedConnection(connections, _TIMEOUT_SECONDS))
        self.hidden: Mapping[str, Problem] = {}  # see PostgresSurvey

    def of(self, database: int) -> PostgresObserver:
        return self

    async def read(self, queries: Sequence[Query]) -> list[QueueReading]:
        readings = await super().read(queries)
        for at, query in enumerate(queries if self.hidden else ()):
            if problem := self.hidden.get(prefix_of(query.queue)):
                readings[at] = QueueReading(error=problem.message)
        return readings


class PostgresStore(StoreLoops):
    """Implements Store. The operator makes no roles here, so it assumes that each one exists."""

    _job_cost = 0.5  # PostgreSQL counts a queue row by row
    _for_waking: _OneDatabase
    _for_reading: _OneDatabase

    def __init__(
        self,
        database: Database,
        settings: StoreSettings,
        listener: StoreListener,
        may_write: Callable[[], bool],
    ) -> None:
        super().__init__(settings, listener, may_write)
        self._connections = ConnectionGroup(database)
        self._a_queue_of: dict[Key, str] = {}  # each pool
        self._for_waking = _OneDatabase(self._connections)
        self._for_reading = _OneDatabase(self._connections)
        self._backlog = PostgresBacklog(self._for_waking.connection)
        plane = settings.control_plane
        self._control = ControlListener(plane) if isinstance(plane, Endpoint) else None
        self._survey: PostgresSurvey | None = None
        self._ids: deque[str] = deque(maxlen=_MAX_SERVER_IDS)

    async def run(self) -> None:
        await self._run(*self._listening_with(self._control) if self._control else ())

    def watch(self, pool: Key, watch: Watch | None) -> None:
        super().watch(pool, watch)
        if watch and watch.queries:
            self._a_queue_of[pool] = watch.queries[0].queue
        else:
            self._a_queue_of.pop(pool, None)

    def has_user(self, name: str) -> bool:
        return True

    def user_problem(self, name: str) -> Problem | None:
        return None

    def found_user(self, name: str) -> FoundUser | None:
        return FoundUser()

    async def _survey_server(self) -> Problem | None:
        before = self._survey
        by_prefix = {prefix_of(queue): queue for queue in self._a_queue_of.values()}
        found = await survey(self._for_reading.connection, sorted(by_prefix.values()))
        self._survey = found
        self._for_waking.hidden = self._for_reading.hidden = found.hidden
        if found.id not in self._ids:
            self._ids.append(found.id)
        if before and found != before:  # it may be another server now
            await self._for_waking.connection.close_when_idle()
            self._directives.write_all_soon()
        return found.problem

    def _health_with(self, problem: Problem | None) -> Health:
        facts = self._survey.facts if self._survey else None
        hidden = self._survey.hidden.values() if self._survey else ()
        return Health(
            problem=problem,
            facts=facts,
            server_ids=frozenset(self._ids),
            identified=not self._problems["survey"],
            node_problems=(*hidden, *filter(None, [self._control_problem()])),
        )

    def _control_problem(self) -> Problem | None:
        if isinstance(plane := self.settings.control_plane, Problem):
            return not_listening(plane.message)
        if self._control and self._control.error:
            cause = str(self._control.error).rstrip(".")
            return not_listening(f"{cause}. Check the broker's spec.postgres.controlPlane.")
        return self._control.denial if self._control else None

    def _explain(self, error: BrokerError, loop_name: str) -> Problem:
        cause = str(error).rstrip(".")
        if isinstance(error, BrokerUnsupported):
            return Problem(reason=Reason.BROKER_UNSUPPORTED, message=f"{cause}.")
        if isinstance(error, BrokerAuthFailed):
            fix = "Correct the Secret that the broker's spec.postgres.credentialsSecretRef names."
            return Problem(reason=Reason.BROKER_AUTH_FAILED, message=f"{cause}. {fix}")
        if isinstance(error, TableUnusable):
            fix = "Give the operator's role USAGE on the schema, and its rights on the jobs table."
            return Problem(reason=Reason.GRANT_MISSING, message=f"{cause}. {fix}")
        fix = "Check that it is running, and the broker's spec.postgres."
        return Problem(reason=Reason.BROKER_UNREACHABLE, message=f"{cause}. {fix}")

    async def _put_documents(self, database: int, documents: Documents) -> None:
        connection = self._for_reading.connection
        # A document that is empty or unwanted is written only if there is one already.
        wanted = {key: text for key, text in documents.items() if text and text != EMPTY}
        others = [key for key in documents if key not in wanted]
        found = zip(others, await values.get(connection, others, MAX_DIRECTIVES_BYTES), strict=True)
        left = {key: documents[key] or text for key, text in found if isinstance(text, bytes)}
        ttls = (wanted, _FOREVER_SECONDS), (left, UNWANTED_TTL_SECONDS)
        await connection.run([values.put(texts, ttl) for texts, ttl in ttls if texts])

    def _open_queue(self, dead: DeadWorkers, options: LeaseOptions) -> Queue:
        return PostgresQueue(self._connections, dead.queues, options)

    def _backlog_of(self, database: int) -> Backlog:
        return self._backlog

    async def _disconnect(self) -> None:
        await self._for_waking.connection.close()
        await self._for_reading.connection.close()
