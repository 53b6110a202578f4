"""Where a PostgreSQL database is, how to log in to it, and which of its tables holds the jobs."""

import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlencode

from durable_pools.queues.redis.endpoint import Host

DEFAULT_JOBS_TABLE = "queue_jobs"
WORKER_KEYS_TABLE = "durable_transport_worker_keys"

_FORM = "write it as postgresql://user:password@host[:port]/database, percent-encoding the password"
_OTHER_DATABASES = {"mysql": "MySQL", "mariadb": "MySQL", "sqlite": "SQLite", "libsql": "SQLite"}
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
# The options of a URL that go to libpq.
_OPTIONS = (
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "channel_binding"),
    *("host", "port", "user", "password", "options", "application_name"),
)
# An app often shares its URL with us. These options tune its own client, and must not tune ours.
_IGNORED = {
    *("connect_timeout", "connection_limit", "pgbouncer", "pool_timeout", "statement_timeout"),
    *("target_session_attrs", "uselibpqcompat"),
}


@dataclass(frozen=True, slots=True)
class Database:
    hosts: tuple[Host, ...]  # tried in turn until one is a primary
    name: str
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    options: tuple[tuple[str, str], ...] = ()
    jobs_table: str = DEFAULT_JOBS_TABLE  # as Knex takes it, with any schema before a dot
    # The CAs to trust, as PEM in a file or as text.
    ca_file: str | None = None
    ca_text: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        parts = self.jobs_table.split(".")
        if len(parts) > 2 or not all(part and part.isprintable() for part in parts):
            raise ValueError(f"the jobs table is TABLE or SCHEMA.TABLE, not {self.jobs_table!r}")

    @classmethod
    def parse(cls, url: str) -> "Database":
        """Errors never quote the URL, because it may hold a password."""
        scheme, _, rest = url.strip().partition("://")
        for word, product in _OTHER_DATABASES.items():
            if word in scheme.partition(":")[0].lower():
                raise ValueError(f"{product} is not supported: the database must be PostgreSQL")
        if not re.fullmatch(r"postgres(ql)?(\+\w+)?", scheme, re.IGNORECASE):
            raise ValueError(f"the database URL must start with postgresql://: {_FORM}")
        # The login ends at the last @ before the path, so a password may hold a bare ? or @.
        authority, slash, path = rest.partition("/")
        login, _, addresses = authority.rpartition("@")
        location, _, query = (addresses + slash + path).partition("?")
        addresses, _, name = location.partition("/")
        options = _read_options(query)
        try:
            hosts = tuple(Host.parse(each, 5432) for each in addresses.split(",") if addresses)
        except ValueError:
            raise ValueError(f"the database URL has a bad host or port: {_FORM}") from None
        if not (hosts or "host" in options) or not name or "@" in name:
            raise ValueError(f"the database URL lacks its host or its database: {_FORM}")
        username, _, password = map(unquote, login.partition(":"))
        user_option, password_option = options.pop("user", None), options.pop("password", None)
        username_and_password = (username or user_option, password or password_option)
        return cls(hosts, unquote(name), *username_and_password, tuple(sorted(options.items())))

    @property
    def url(self) -> str:
        """The whole URL, password included."""
        login = ""
        if self.username or self.password:
            login = f"{quote(self.username or '', safe='')}:{quote(self.password or '', safe='')}@"
        query = f"?{urlencode(self.options, quote_via=quote)}" if self.options else ""
        return f"postgresql://{login}{self}{query}"

    def __str__(self) -> str:
        return f"{','.join(map(str, self.hosts))}/{quote(self.name, safe='')}"


def _read_options(query: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        name, _, text = map(unquote, pair.partition("="))
        if name == "ssl":  # as node-postgres spells it
            found.setdefault("sslmode", "disable" if text in ("0", "false") else "require")
        elif name in _OPTIONS:
            found[name] = "require" if (name, text) == ("sslmode", "no-verify") else text
        elif name not in _IGNORED:
            # The name is not shown, since it may be the end of a password that was not encoded.
            raise ValueError(
                f"the database URL has an unknown option: use only {', '.join(_OPTIONS)}"
            )
    if found.get("sslmode", "prefer") not in _SSL_MODES:
        raise ValueError(f"the database URL's sslmode is one of {', '.join(_SSL_MODES)}")
    return found
