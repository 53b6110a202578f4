"""Where a Redis server is, and how to log in to it."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

_FORM = "write it as redis://[user:password@]host[:port][/db], percent-encoding the password"
_SENTINEL_FORM = "write it as redis+sentinel://[user:password@]host:port,host:port/name[/db]"
_UNIX_FORM = "write it as unix://[user:password@]/path/to/redis.sock[?db=N]"

# A URL's options, as redis-py spells them, with the field of Endpoint that each one sets.
_OPTIONS = {
    "db": "db",
    "username": "username",
    "password": "password",
    "ssl_cert_reqs": "verify_cert",
    "ssl_check_hostname": "verify_name",
    "ssl_ca_certs": "ca_file",
    "ssl_certfile": "cert_file",
    "ssl_keyfile": "key_file",
}
# An app often shares its URL with us. These options tune its own client, and must not tune ours:
# a resend or a fixed timeout would break the promises about leases.
_IGNORED = {
    *("client_name", "decode_responses", "encoding", "family", "health_check_interval"),
    *("max_connections", "protocol", "retry_on_error", "retry_on_timeout"),
    *("socket_connect_timeout", "socket_keepalive", "socket_timeout", "timeout"),
}
_YES = ("true", "yes", "1", "required", "optional", "cert_required", "cert_optional")
_NO = ("false", "no", "0", "none", "cert_none")


class Host(NamedTuple):
    name: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int) -> "Host":
        parts = urlsplit(f"//{text}")
        if not parts.hostname or re.search(r"[\s,?#\x00]", text):
            raise ValueError(f"{text!r} is not a host and port")
        try:
            parts.hostname.encode("idna")  # as the resolver will
        except UnicodeError:
            raise ValueError(f"{text!r} has an empty, overlong or invalid label") from None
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
    # The CAs to trust in the place of the system's, and a client certificate with its key. Each is
    # PEM, in a file or as text. A file is read at each connection, so that it can be renewed.
    # With no key, the certificate's PEM holds the key too.
    ca_file: str | None = None
    ca_text: str | None = field(default=None, repr=False)
    cert_file: str | None = None
    key_file: str | None = None
    cert_text: str | None = field(default=None, repr=False)
    key_text: str | None = field(default=None, repr=False)
    verify_cert: bool = True
    verify_name: bool = True
    other_names: tuple[str, ...] = ()  # that the server's certificate may bear in its host's place
    socket_path: str | None = None  # a Unix socket, in the place of any host
    credentials: str | None = None  # module:name of a hook that gives the login at each connection

    @classmethod
    def parse(cls, url: str) -> "Endpoint":
        """Errors never quote the URL, because it may hold a password."""
        scheme = re.match(r"(?:(rediss?)(\+sentinel)?|unix)://", url := url.strip(), re.IGNORECASE)
        if scheme is None:
            raise ValueError(
                f"the Redis URL must start with redis://, rediss:// or unix://: {_FORM}"
            )
        # The login ends at the last @ before the path, so a password may hold a bare ? or @.
        authority, slash, path = url[scheme.end() :].partition("/")
        login, _, hosts = authority.rpartition("@")
        location, _, query = (hosts + slash + path).partition("?")
        if scheme[1] is None:
            endpoint = _on_socket(location)
        else:
            endpoint = _on_network(location, sentinel=bool(scheme[2]))
        username, _, password = login.partition(":")
        tls = (scheme[1] or "").lower() == "rediss"
        given = {"username": unquote(username), "password": unquote(password), "tls": tls}
        found: dict[str, Any] = _read_options(query, tls) | {
            name: value for name, value in given.items() if value
        }
        return replace(endpoint, **found)

    def node(self, host: Host) -> "Endpoint":
        """One server of the group, with the same login.

        Redis and its Sentinels name other nodes by IP address, which few certificates bear. So
        such a node may show a certificate for any host that this endpoint was given.
        """
        names = () if host in self.hosts else tuple(each.name for each in self.hosts)
        return replace(
            self, hosts=(host,), master_name=None, db=0, socket_path=None, other_names=names
        )

    @property
    def url(self) -> str:
        """The whole URL, password included. It names no file, since it is for other machines."""
        login = ""
        if self.username or self.password:
            login = f"{quote(self.username or '', safe='')}:{quote(self.password or '', safe='')}@"
        if self.socket_path:
            return f"unix://{login}{quote(self.socket_path)}?db={self.db}"
        scheme = ("rediss" if self.tls else "redis") + ("+sentinel" if self.master_name else "")
        options = {} if self.verify_cert else {"ssl_cert_reqs": "none"}
        options |= {} if self.verify_name else {"ssl_check_hostname": "false"}
        query = f"?{urlencode(options)}" if options else ""
        return f"{scheme}://{login}{self}/{self.db}{query}"

    def __str__(self) -> str:
        hosts = self.socket_path or ",".join(map(str, self.hosts))
        return f"{hosts}/{quote(self.master_name, safe='')}" if self.master_name else hosts


def _on_socket(location: str) -> Endpoint:
    path = unquote(location)
    if not re.fullmatch("/[^\0]+", path):
        raise ValueError(f"the Redis URL lacks the socket's absolute path: {_UNIX_FORM}")
    return Endpoint((), socket_path=path)


def _on_network(location: str, sentinel: bool) -> Endpoint:
    form = _SENTINEL_FORM if sentinel else _FORM
    authority, _, path = location.partition("/")
    try:
        hosts = tuple(
            Host.parse(each, 26379 if sentinel else 6379)
            for each in (authority.split(",") if sentinel else [authority])
        )
    except ValueError:
        raise ValueError(f"the Redis URL has a bad host or port: {form}") from None
    master_name, _, db = path.partition("/") if sentinel else ("", "", path)
    if not re.fullmatch("[0-9]{0,5}", db) or "#" in master_name:
        raise ValueError(f"the Redis URL's path may end only in a database number: {form}")
    if sentinel and not master_name:
        raise ValueError(f"the Redis URL lacks the master's name: {form}")
    return Endpoint(hosts, unquote(master_name) or None, int(db or 0))


def _read_options(query: str, tls: bool) -> dict[str, Any]:
    """The fields of Endpoint that a URL's query sets."""
    found: dict[str, Any] = {}
    for name, text in parse_qsl(query, keep_blank_values=True):
        if name in _IGNORED:
            continue
        if name not in _OPTIONS:
            # The name is not shown, since it may be the end of a password that was not encoded.
            raise ValueError(f"the Redis URL has an unknown option: use only {', '.join(_OPTIONS)}")
        if name.startswith("ssl_") and not tls:
            raise ValueError(f"the Redis URL's option {name} needs TLS: start it with rediss://")
        found[_OPTIONS[name]] = _option_value(name, text)
    return found


def _option_value(name: str, text: str) -> object:
    if name == "db":
        if not re.fullmatch("[0-9]{1,5}", text):
            raise ValueError("the Redis URL's option db is a database number")
        return int(text)
    if name in ("ssl_cert_reqs", "ssl_check_hostname"):
        if text.lower() not in _YES + _NO:
            choices = "required or none" if name == "ssl_cert_reqs" else "true or false"
            raise ValueError(f"the Redis URL's option {name} is {choices}")
        return text.lower() in _YES
    return text or None
