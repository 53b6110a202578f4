"""Keeps users' data out of the text of statements, which the server logs and shows to others.

A call's statements are one message, and such a message cannot carry parameters. So an earlier
message, which locks nothing, binds the payloads to settings of the transaction, and the statements
read them from there.

Binding them to the statements themselves would save that round trip. But the server would then wait
for each next statement with rows locked, which no timeout ends before PostgreSQL 17.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import psycopg
from psycopg import generators
from psycopg.abc import PQGen
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGconn

from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.postgres.sql import PAYLOAD_SEPARATOR

_TIMEOUTS = ("statement_timeout", "idle_in_transaction_session_timeout")


@dataclass(frozen=True, slots=True)
class Payloads:
    """A statement's value that holds users' data, as UTF-8. The query is given a setting's name."""

    texts: Sequence[bytes]


class Bindings:
    """The payloads of one call, by the names of their settings."""

    def __init__(self) -> None:
        self._settings: dict[str, bytes] = {}
        self.size = 0

    def take_from(self, values: Mapping[str, object]) -> dict[str, object]:
        """A statement's values, with the name of a setting in the place of each Payloads."""
        return {
            name: self._add(value.texts) if isinstance(value, Payloads) else value
            for name, value in values.items()
        }

    def begin(self, connection: PGconn, timeout: float) -> PQGen[None]:
        """Begins a transaction that has the settings, in one round trip.

        psycopg's own pipeline sends a Flush after its Sync. That stops the server's timer for idle
        transactions, so a frozen worker would keep its transaction open for ever.
        """
        # These take no snapshot, so a worker that freezes halfway through holds up no vacuum.
        commands = ["BEGIN ISOLATION LEVEL READ COMMITTED"]
        commands += (f"SET LOCAL {name} = {round(timeout * 1000)}" for name in _TIMEOUTS)
        # IS NULL keeps each text from being sent back.
        binds = (f"set_config('{x}', ${n}, true) IS NULL" for n, x in enumerate(self._settings, 1))
        texts = list(self._settings.values())

        connection.enter_pipeline_mode()
        for command in commands:
            connection.send_query_params(command.encode(), None)
        bind = f"SELECT {', '.join(binds)}".encode()
        connection.send_query_params(bind, texts, param_formats=[Format.BINARY] * len(texts))
        connection.pipeline_sync()
        yield from generators.send(connection)
        results = []
        for _ in range(len(commands) + 2):  # the bind and the Sync each have a result too
            results += yield from generators.fetch_many(connection)
        if results and results[-1].status == ExecStatus.PIPELINE_SYNC:
            connection.exit_pipeline_mode()
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)

    def _add(self, texts: Sequence[bytes]) -> str | None:
        """Texts that are all empty are not worth a round trip. The query gets NULL for each."""
        if not any(texts):
            return None
        if any(PAYLOAD_SEPARATOR in text for text in texts):
            raise BrokerRefused("a payload has a control character, so it is not JSON")
        setting = f"durable_pools.payloads_{len(self._settings)}"
        self._settings[setting] = PAYLOAD_SEPARATOR.join(texts)
        self.size += len(self._settings[setting])
        return setting
