"""Where a Redis server is, and how to log in to it."""

import re
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar
from urllib.parse import parse_qsl, quote, unquote, urlencode

from durable_pools.queues.urls import HostPort, UrlParts, login_in_url, split_url
from durable_pools.wire.names import REDIS, Address

_PORT = 6379
SENTINEL_PORT = 26379

_FORM = "write it as redis://[user:password@]host[:port][/db], percent-encoding the password"
_SENTINEL_FORM = "write it as redis+sentinel://[user:password@]host:port,host:port/name[/db]"
_UNIX_FORM = "write it as unix://[user:password@]/path/to/redis.sock[?db=N]"
_FORMS = {
    "redis": _FORM,
    "rediss": _FORM,
    "redis+sentinel": _SENTINEL_FORM,
    "rediss+sentinel": _SENTINEL_FORM,
    "unix": _UNIX_FORM,
}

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
# an automatic retry could repeat a claim, and a fixed timeout could cut off a large payload.
_IGNORED = {
    *("client_name", "decode_responses", "encoding", "family", "health_check_interval"),
    *("max_connections", "protocol", "retry_on_error", "retry_on_timeout"),
    *("socket_connect_timeout", "socket_keepalive", "socket_timeout", "timeout"),
}
_YES = ("true", "yes", "1", "required", "optional", "cert_required", "cert_optional")
_NO = ("false", "no", "0", "none", "cert_none")


@dataclass(frozen=True, slots=True)
class Endpoint:
    """`queues/servers.py` lists the members that it shares with the other stores' servers."""

    store: ClassVar[str] = REDIS
    product: ClassVar[str] = "Redis"
    url_setting: ClassVar[str] = "redis_url"
    has_default_user: ClassVar[bool] = True

    hosts: tuple[HostPort, ...]  # the server, or the Sentinels if there is a master name
    _: KW_ONLY
    master_name: str | None = None
    db: int = 0
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: bool = False
    # The CAs to trust instead of the system's, and a client certificate with its key. Each is PEM,
    # in a file or as text. A file is read at each connection, so that it can be renewed. If no key
    # is given, the certificate's PEM holds the key too.
    ca_file: str | None = None
    ca_text: str | None = field(default=None, repr=False)
    cert_file: str | None = None
    key_file: str | None = None
    cert_text: str | None = field(default=None, repr=False)
    key_text: str | None = field(default=None, repr=False)
    verify_cert: bool = True
    verify_name: bool = True
    other_names: tuple[str, ...] = ()  # the server's certificate may be for one of these instead
    socket_path: str | None = None  # a Unix socket, instead of any host
    credentials: str | None = None  # module:name of a hook that gives the login at each connection
    slot_key: str | None = None  # the Layout's, without which a Redis Cluster is refused

    @classmethod
    def parse(cls, url: str) -> "Endpoint":
        """Raises ValueError, which never quotes the URL, because that may hold a password."""
        scheme, _, rest = url.strip().partition("://")
        scheme = scheme.lower()
        if scheme not in _FORMS:
            raise ValueError(
                f"the Redis URL must start with redis://, rediss:// or unix://: {_FORM}"
            )
        is_sentinel = scheme.endswith("+sentinel")
        try:
            parts = split_url(rest, SENTINEL_PORT if is_sentinel else _PORT)
        except ValueError:
            raise _bad_host(_FORMS[scheme]) from None
        endpoint = _on_socket(parts) if scheme == "unix" else _on_network(parts, is_sentinel)
        tls = scheme.startswith("rediss")
        fields = _read_options(parts.query, tls)
        fields["username"] = parts.username or fields.get("username")
        fields["password"] = parts.password or fields.get("password")
        return replace(endpoint, tls=tls, **fields)

    def node(self, host: HostPort) -> "Endpoint":
        """One server of the group, with the same login.

        Redis and its Sentinels name other nodes by IP address, and few certificates are for one. So
        such a node may show a certificate for any host that this endpoint was given.
        """
        names = () if host in self.hosts else tuple(each.name for each in self.hosts)
        return replace(
            self, hosts=(host,), master_name=None, db=0, socket_path=None, other_names=names
        )

    def in_database(self, db: int | None) -> "Endpoint":
        """None keeps the database that the URL names."""
        return self if db is None else replace(self, db=db)

    @property
    def url(self) -> str:
        """The whole URL, password included. It names no file, since it is for other machines.

        A pool's pod template has a hash of it, so any change to its spelling restarts every pod.
        """
        login = login_in_url(self.username, self.password)
        if self.socket_path:
            return f"unix://{login}{quote(self.socket_path)}?db={self.db}"
        scheme = ("rediss" if self.tls else "redis") + ("+sentinel" if self.master_name else "")
        options = {} if self.verify_cert else {"ssl_cert_reqs": "none"}
        options |= {} if self.verify_name else {"ssl_check_hostname": "false"}
        query = f"?{urlencode(options)}" if options else ""
        return f"{scheme}://{login}{self}/{self.db}{query}"

    @property
    def location(self) -> str:
        return str(self)

    @property
    def other_settings(self) -> dict[str, str]:
        return {}

    @property
    def pem_files(self) -> dict[str, str]:
        files = {"redis_ca_file": "ca.crt"} if self.ca_text else {}
        if self.cert_text:
            files |= {"redis_cert_file": "tls.crt", "redis_key_file": "tls.key"}
        return files

    def connection_fields(self, address: Address) -> dict[str, str]:
        """Besides the URL it has the separate fields that an engine's Redis client takes."""
        fields = {
            "url": self.url,
            "host": self.hosts[0].name,
            "port": str(self.hosts[0].port),
            "username": self.username or "default",
            "password": self.password or "",
            "db": str(self.db),
            "prefix": address.effective_prefix,
        }
        if address.control_prefix:
            fields |= {"keyPrefix": address.key_prefix, "controlPrefix": address.control_prefix}
        if self.master_name:
            fields |= {"sentinels": ",".join(map(str, self.hosts)), "masterName": self.master_name}
        if self.cert_text and self.key_text:
            fields |= {"tls.crt": self.cert_text, "tls.key": self.key_text}
        if self.ca_text:
            fields["ca.crt"] = self.ca_text
        return fields

    def __str__(self) -> str:
        hosts = self.socket_path or ",".join(map(str, self.hosts))
        return f"{hosts}/{quote(self.master_name, safe='')}" if self.master_name else hosts


def _bad_host(form: str) -> ValueError:
    return ValueError(f"the Redis URL has a bad host or port: {form}")


def _on_socket(parts: UrlParts) -> Endpoint:
    path = unquote(parts.path)
    if parts.hosts or not re.fullmatch("/[^\0]+", path):
        raise ValueError(f"the Redis URL lacks the socket's absolute path: {_UNIX_FORM}")
    return Endpoint((), socket_path=path)


def _on_network(parts: UrlParts, is_sentinel: bool) -> Endpoint:
    form = _SENTINEL_FORM if is_sentinel else _FORM
    if not parts.hosts or (len(parts.hosts) > 1 and not is_sentinel):
        raise _bad_host(form)
    path = parts.path.removeprefix("/")
    master_name, _, db = path.partition("/") if is_sentinel else ("", "", path)
    if not re.fullmatch("[0-9]{0,5}", db) or "#" in master_name:
        raise ValueError(f"the Redis URL's path may end only in a database number: {form}")
    if is_sentinel and not master_name:
        raise ValueError(f"the Redis URL lacks the master's name: {form}")
    return Endpoint(parts.hosts, master_name=unquote(master_name) or None, db=int(db or 0))


def _read_options(query: str, tls: bool) -> dict[str, Any]:
    """The fields of Endpoint that a URL's query sets."""
    found: dict[str, Any] = {}
    for name, text in parse_qsl(query, keep_blank_values=True):
        if name in _IGNORED:
            continue
        if name not in _OPTIONS:
            # The name is not shown, since it may be the end of a password that was not encoded.
            raise ValueError(
                "the Redis URL has an unknown option: percent-encode any ? in the password, and "
                f"use only {', '.join(_OPTIONS)}"
            )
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
