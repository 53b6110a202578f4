"""Where a Redis server is, and how to log in to it."""

import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

_FORM = "write it as redis://[user:password@]host[:port][/db], percent-encoding the password"


@dataclass(frozen=True, slots=True)
class Endpoint:
    host: str
    port: int = 6379
    db: int = 0
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: bool = False

    @classmethod
    def parse(cls, url: str) -> "Endpoint":
        """Errors never quote the URL, because it may hold a password."""
        try:
            parts = urlsplit(url.strip())
            port = parts.port
        except ValueError:
            raise ValueError(f"the Redis URL has a bad host or port: {_FORM}") from None
        if parts.scheme not in ("redis", "rediss"):
            raise ValueError(f"the Redis URL must start with redis:// or rediss://: {_FORM}")
        if not parts.hostname or re.search(r"[\s,]", parts.hostname):
            raise ValueError(f"the Redis URL must name one host: {_FORM}")
        if not re.fullmatch(r"/?[0-9]{0,5}", parts.path) or parts.query or parts.fragment:
            raise ValueError(f"the Redis URL may end only in a database number: {_FORM}")
        return cls(
            host=parts.hostname,
            port=port or 6379,
            db=int(parts.path[1:] or 0),
            username=unquote(parts.username) if parts.username else None,
            password=unquote(parts.password) if parts.password else None,
            tls=parts.scheme == "rediss",
        )

    @property
    def url(self) -> str:
        """The whole URL, password included."""
        login = ""
        if self.username or self.password:
            login = f"{quote(self.username or '', safe='')}:{quote(self.password or '', safe='')}@"
        return f"{'rediss' if self.tls else 'redis'}://{login}{self}/{self.db}"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
