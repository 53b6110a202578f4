"""What an error from PostgreSQL, from a pooler or from the network means for a caller."""

import re

import psycopg

from durable_pools.queues.errors import BrokerAuthFailed, BrokerError, BrokerRefused
from durable_pools.queues.postgres.database import Database

# The codes of errors that are about the connection or the moment, and not about the statement:
# connections, a read-only server, deadlocks, too many clients, timeouts and shutdowns.
_TRANSIENT = ("08", "25006", "25P03", "40", "53300", "57")
_LOCK_TIMEOUT = "55P03"
_NO_PRIVILEGE = "42501"
_OUTSIDE_VIEW = "44000"
# An error that comes while connecting has no code, only its text. A pooler's own errors may have
# one of these, which say nothing of the cause.
_VAGUE = ("", "08P01", "53300", "XX000")
_NOT_LOGGED_IN = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf"
    r'|role ".*" (does not exist|is not permitted)'
)
# PgBouncer gives no error when its pool is used up. It takes the login, and holds the first query.
KEPT_WAITING = "as a pooler does that has no free connection to its server"
_NO_CONNECTIONS_LEFT = re.compile(
    f"{KEPT_WAITING}"
    "|too many (clients|connections)|connection slots"  # PostgreSQL
    "|no more conn|client connections exceeded"  # PgBouncer
    "|max (clients|client connections) reached",  # Supabase's pooler
    re.IGNORECASE,
)
_NOT_TRUSTED = re.compile("certificate verify failed|does not match host name|root certificate")
_TRUST_FIX = (
    "Use the name in the server's certificate, and give its CA as the broker's caSecretRef or a "
    "worker's --database-ca-file. With no CA, sslmode=no-verify accepts any certificate"
)


class TableUnusable(BrokerRefused):
    """A table, a column, a grant or a policy is missing, so a call about any queue would fail."""


class RowNotAllowed(BrokerRefused):
    """A policy of row-level security, or a view's check option, forbids a row that was written."""


class LockTimedOut(BrokerError):
    """Another session holds a lock that the call needed. Nothing was done."""


class NoConnectionsLeft(BrokerError):
    """The server, the database, the role or a pooler allows no more connections."""


def explain(error: psycopg.Error | OSError, database: Database) -> BrokerError:
    where = f"PostgreSQL at {database}"
    code, text = "", " ".join(str(error).split())
    if isinstance(error, psycopg.Error) and error.sqlstate:
        # The rest of an error quotes the statement or the row, and so may hold users' data.
        code, text = error.sqlstate, error.diag.message_primary or error.sqlstate
    if code.startswith("28") or (not code and _NOT_LOGGED_IN.search(text)):
        return BrokerAuthFailed(f"{where} refused user {database.username}: {text}")
    if code in _VAGUE and _NO_CONNECTIONS_LEFT.search(text):
        return NoConnectionsLeft(f"{where} cannot be reached: {text}")
    if not code and _NOT_TRUSTED.search(text):
        return BrokerError(f"{where} is not trusted: {text.rstrip('.')}. {_TRUST_FIX}")
    if code == _LOCK_TIMEOUT:
        return LockTimedOut(f"{where} kept a statement waiting for another session's lock")
    if code == _OUTSIDE_VIEW or (code == _NO_PRIVILEGE and "row-level security" in text):
        return RowNotAllowed(f"{where} refused a statement: {text}")
    if isinstance(error, psycopg.DataError) or (code and not code.startswith(_TRANSIENT)):
        kind = TableUnusable if code.startswith("42") else BrokerRefused
        return kind(f"{where} refused a statement: {text}")
    return BrokerError(f"{where} cannot be reached: {text}")
