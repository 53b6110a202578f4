"""What the URLs of all stores have in common: a login, a list of hosts, a path and options."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple, Self
from urllib.parse import quote, unquote, urlsplit


class HostPort(NamedTuple):
    name: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int) -> Self:
        """Raises ValueError."""
        parts = urlsplit(f"//{text}")
        if not parts.hostname or re.search(r"[\s,?#\x00]", text):
            raise ValueError(f"{text!r} is not a host and port")
        try:
            parts.hostname.encode("idna")  # the resolver will do this too
        except UnicodeError:
            raise ValueError(f"{text!r} has an empty, overlong or invalid label") from None
        return cls(parts.hostname, parts.port or default_port)

    def __str__(self) -> str:
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"


@dataclass(frozen=True, slots=True, kw_only=True)
class UrlParts:
    """The login is decoded. The path and the query are still percent-encoded."""

    username: str | None
    password: str | None = field(repr=False)
    hosts: tuple[HostPort, ...]
    path: str
    query: str = field(repr=False)


def split_url(after_scheme: str, default_port: int) -> UrlParts:
    """Splits the part of a URL that follows `://`. Its hosts are separated by commas.

    Raises ValueError if a host or a port is bad. Do not show the error: it may quote a password.
    """
    # Stored URLs have a bare "?" or "#" in their passwords, where urlsplit would end the login. It
    # also accepts brackets only around a single host. So all of those are hidden from it.
    hidden = re.sub(r"^[^/]*@", lambda login: quote(login[0], safe=":@%"), after_scheme)
    hidden = hidden.replace("[", "%5B").replace("]", "%5D")
    parts = urlsplit(f"//{hidden}", allow_fragments=False)
    hosts = parts.netloc.rpartition("@")[2].replace("%5B", "[").replace("%5D", "]")
    return UrlParts(
        username=unquote(parts.username or "") or None,
        password=unquote(parts.password or "") or None,
        hosts=tuple(HostPort.parse(each, default_port) for each in hosts.split(",") if hosts),
        path=parts.path,
        query=parts.query,
    )


def login_in_url(username: str | None, password: str | None) -> str:
    """`user:password@`, percent-encoded. It is empty if there is neither."""
    if not (username or password):
        return ""
    return f"{quote(username or '', safe='')}:{quote(password or '', safe='')}@"
