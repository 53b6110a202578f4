"""Where a PostgreSQL database is, how to log in to it, and which of its tables holds the jobs."""

import re
from dataclasses import dataclass, field
from typing import ClassVar
from urllib.parse import parse_qsl, quote, unquote, urlencode

from durable_pools.queues.urls import HostPort, login_in_url, split_url
from durable_pools.wire.names import POSTGRES, Address

DEFAULT_JOBS_TABLE = "queue_jobs"
WORKER_KEYS_TABLE = "durable_transport_worker_keys"

_PORT = 5432
_FORM = "write it as postgresql://user:password@host[:port]/database, percent-encoding the password"
_OTHER_DATABASES = {"mysql": "MySQL", "mariadb": "MySQL", "sqlite": "SQLite", "libsql": "SQLite"}
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full", "no-verify")
_MODE_OF_SSL = {"0": "disable", "false": "disable", "no-verify": "no-verify"}
# The options of a URL that go to libpq. connecting.py first translates those about TLS.
_OPTIONS = (
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "channel_binding"),
    *("host", "port", "user", "password", "options", "application_name"),
)
# An app often shares its URL with us. These options tune its own client, and must not tune ours.
_IGNORED = {
    *("connect_timeout", "connection_limit", "pgbouncer", "pool_timeout", "statement_timeout"),
    "target_session_attrs",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Database:
    """`queues/servers.py` lists the members that it shares with the other stores' servers."""

    store: ClassVar[str] = POSTGRES
    product: ClassVar[str] = "PostgreSQL"
    url_setting: ClassVar[str] = "database_url"
    has_default_user: ClassVar[bool] = False
    db: ClassVar[int] = 0  # there are no numbered databases

    hosts: tuple[HostPort, ...]  # tried in turn until one is a primary
    name: str
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    options: tuple[tuple[str, str], ...] = ()  # for libpq
    jobs_table: str = DEFAULT_JOBS_TABLE  # TABLE or SCHEMA.TABLE, unquoted
    # The CAs to trust, as PEM in a file or as text.
    ca_file: str | None = None
    ca_text: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        parts = self.jobs_table.split(".")
        if len(parts) > 2 or not all(part and part.isprintable() for part in parts):
            raise ValueError(f"the jobs table is TABLE or SCHEMA.TABLE, not {self.jobs_table!r}")

    @classmethod
    def parse(cls, url: str) -> "Database":
        """Raises ValueError, which never quotes the URL, because that may hold a password."""
        scheme, _, rest = url.strip().partition("://")
        for word, product in _OTHER_DATABASES.items():
            if word in scheme.partition(":")[0].lower():
                raise ValueError(f"{product} is not supported: the database must be PostgreSQL")
        if not re.fullmatch(r"postgres(ql)?(\+\w+)?", scheme, re.IGNORECASE):
            raise ValueError(f"the database URL must start with postgresql://: {_FORM}")
        try:
            parts = split_url(rest, _PORT)
        except ValueError:
            raise ValueError(f"the database URL has a bad host or port: {_FORM}") from None
        options = _read_options(parts.query)
        name = parts.path.removeprefix("/")
        if not (parts.hosts or "host" in options) or not re.fullmatch("/[^@]+", parts.path):
            raise ValueError(f"the database URL lacks its host or its database: {_FORM}")
        username = options.pop("user", None)
        password = options.pop("password", None)
        return cls(
            hosts=parts.hosts,
            name=unquote(name),
            username=parts.username or username,
            password=parts.password or password,
            options=tuple(sorted(options.items())),
        )

    def in_database(self, db: int | None) -> "Database":
        return self

    @property
    def url(self) -> str:
        """The whole URL, password included.

        A pool's pod template has a hash of it, so any change to its spelling restarts every pod.
        """
        query = f"?{urlencode(self.options, quote_via=quote)}" if self.options else ""
        return f"postgresql://{login_in_url(self.username, self.password)}{self}{query}"

    @property
    def location(self) -> str:
        return f"{self} {self.jobs_table}"

    @property
    def other_settings(self) -> dict[str, str]:
        return {"jobs_table": self.jobs_table}

    @property
    def pem_files(self) -> dict[str, str]:
        return {"database_ca_file": "ca.crt"} if self.ca_text else {}

    def connection_fields(self, address: Address) -> dict[str, str]:
        return {"url": self.url} | ({"ca.crt": self.ca_text} if self.ca_text else {})

    def __str__(self) -> str:
        return f"{','.join(map(str, self.hosts))}/{quote(self.name, safe='')}"


def _read_options(query: str) -> dict[str, str]:
    found: dict[str, str] = {}
    implied: dict[str, str] = {}
    means_what_libpq_does = False
    # To libpq, a + is itself and not a space.
    for name, text in parse_qsl(query.replace("+", "%2B"), keep_blank_values=True):
        if name == "ssl":  # as node-postgres spells it
            implied["sslmode"] = _MODE_OF_SSL.get(text, "require")
        elif name == "uselibpqcompat":
            means_what_libpq_does = text == "true"
        elif name in _OPTIONS:
            found[name] = text
        elif name not in _IGNORED:
            # The name is not shown, since it may be the end of a password that was not encoded.
            raise ValueError(
                "the database URL has an unknown option: percent-encode any ? in the password, "
                f"and use only {', '.join(_OPTIONS)}"
            )
    if found.get("sslmode", "prefer") not in _SSL_MODES:
        raise ValueError(f"the database URL's sslmode is one of {', '.join(_SSL_MODES)}")
    return implied | (_from_libpq(found) if means_what_libpq_does else found)


def _from_libpq(options: dict[str, str]) -> dict[str, str]:
    """Respells an sslmode that has libpq's meaning, so that it means the same to node-postgres."""
    mode = options.get("sslmode")
    if mode == "require" and "sslrootcert" in options:
        return options | {"sslmode": "verify-ca"}
    if mode in ("prefer", "require"):
        return options | {"sslmode": "no-verify"}
    return options
