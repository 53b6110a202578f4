"""Where a Redis server is, and how to log in to it."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

_FORM = "write it as redis://[user:password@]host[:port][/db], percent-encoding the password"
_SENTINEL_FORM = "write it as redis+sentinel://[user:password@]host:port,host:port/name[/db]"


class Host(NamedTuple):
    name: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int) -> "Host":
        parts = urlsplit(f"//{text}")
        if not parts.hostname or re.search(r"[\s,]", text):
            raise ValueError("no host")
        return cls(parts.hostname, parts.port or default_port)

    def __str__(self) -> str:
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"


@dataclass(frozen=True, slots=True)
class Endpoint:
    hosts: tuple[Host, ...]  # the server, or the Sentinels if there is a master name
    master_name: str | None = None
    db: int = 0
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: bool = False
    ca_file: str | None = None  # read at each connection, so that it can be renewed
    ca_text: str | None = field(default=None, repr=False)
    # A client certificate and its key, as PEM: in files, which are read at each connection, or as
    # text. With no key, the certificate's PEM holds the key too.
    cert_file: str | None = None
    key_file: str | None = None
    cert_text: str | None = field(default=None, repr=False)
    key_text: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, url: str) -> "Endpoint":
        """Errors never quote the URL, because it may hold a password."""
        scheme = re.match(r"(rediss?)(\+sentinel)?://", url := url.strip(), re.IGNORECASE)
        if scheme is None:
            raise ValueError(f"the Redis URL must start with redis:// or rediss://: {_FORM}")
        sentinel = bool(scheme[2])
        form = _SENTINEL_FORM if sentinel else _FORM
        authority, _, path = url[scheme.end() :].partition("/")
        login, _, places = authority.rpartition("@")
        try:
            hosts = tuple(
                Host.parse(place, 26379 if sentinel else 6379)
                for place in (places.split(",") if sentinel else [places])
            )
        except ValueError:
            raise ValueError(f"the Redis URL has a bad host or port: {form}") from None
        master_name, _, db = path.partition("/") if sentinel else ("", "", path)
        if not re.fullmatch("[0-9]{0,5}", db) or re.search("[?#]", places + master_name):
            raise ValueError(f"the Redis URL may end only in a database number: {form}")
        if sentinel and not master_name:
            raise ValueError(f"the Redis URL lacks the master's name: {form}")
        username, _, password = login.partition(":")
        return cls(
            hosts,
            master_name=unquote(master_name) or None,
            db=int(db or 0),
            username=unquote(username) or None,
            password=unquote(password) or None,
            tls=scheme[1].lower() == "rediss",
        )

    def node(self, host: Host) -> "Endpoint":
        """One server of the group, with the same login."""
        return replace(self, hosts=(host,), master_name=None, db=0)

    @property
    def url(self) -> str:
        """The whole URL, password included."""
        scheme = ("rediss" if self.tls else "redis") + ("+sentinel" if self.master_name else "")
        login = ""
        if self.username or self.password:
            login = f"{quote(self.username or '', safe='')}:{quote(self.password or '', safe='')}@"
        return f"{scheme}://{login}{self}/{self.db}"

    def __str__(self) -> str:
        hosts = ",".join(map(str, self.hosts))
        return f"{hosts}/{quote(self.master_name, safe='')}" if self.master_name else hosts
