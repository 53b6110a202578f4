"""Opens a connection with redis-py: the socket, keepalive, TLS, the login and the database."""

import asyncio
import ssl
from collections.abc import Mapping
from typing import Any

import redis.asyncio
from redis import exceptions

from durable_pools.queues.errors import (
    BrokerAuthFailed,
    BrokerError,
    BrokerRefused,
    BrokerUnsupported,
)
from durable_pools.queues.redis.credentials import login_for
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.socket import Socket
from durable_pools.queues.redis.tls import tls_context

_NAME_MISMATCHES = (62, 64)  # OpenSSL's codes for a certificate that is for another host, or IP
_USE_NEWER = "use 7.0 or later"


async def connect(endpoint: Endpoint) -> tuple[Socket, dict[str, Any], str]:
    """A socket to the endpoint's one server, its reply to HELLO, and the user that logged in.

    Raises BrokerError or OSError. The caller sets the timeout.
    """
    login = await login_for(endpoint)
    username = login[0] if login else "default"
    client = _client(endpoint, login)
    try:
        await client.connect()
        server = await _hello(client, endpoint)
    except exceptions.RedisError as error:
        await client.disconnect(nowait=True)
        raise _explain(error, endpoint, username) from None
    except BaseException:
        await client.disconnect(nowait=True)
        raise
    return Socket(client), server, username


def fields(reply: list[Any]) -> dict[str, Any]:
    """A reply of alternating names and values."""
    return {reply[at].decode(): reply[at + 1] for at in range(0, len(reply), 2)}


def _client(endpoint: Endpoint, login: tuple[str, str] | None) -> Any:
    options: dict[str, Any] = {"db": endpoint.db, "protocol": 2}
    options |= {"socket_timeout": None, "socket_connect_timeout": None}
    if login:
        options["username"], options["password"] = login
    client: Any
    if endpoint.socket_path:
        client = redis.asyncio.UnixDomainSocketConnection(path=endpoint.socket_path, **options)
    else:
        ((host, port),) = endpoint.hosts
        options |= {"host": host, "port": port, "socket_keepalive": True}
        plain = not endpoint.tls
        client = redis.asyncio.Connection(**options) if plain else _TlsClient(endpoint, **options)
    # This stops every version of redis-py from sending CLIENT SETINFO. A user that was made by hand
    # may lack that right (see acl.py), and each connection would then add a denial to the ACL log.
    client.driver_info = client.lib_name = client.lib_version = None
    return client


class _TlsClient(redis.asyncio.Connection):
    """Tries each name that the server's certificate may have."""

    def __init__(self, endpoint: Endpoint, **options: Any) -> None:
        super().__init__(**options)
        self._endpoint = endpoint
        self._tls: dict[str, Any] = {}

    def _connection_arguments(self) -> Mapping[str, Any]:
        return {**super()._connection_arguments(), **self._tls}

    async def _connect(self) -> None:
        # Reading the system's CAs takes tens of milliseconds.
        context = await asyncio.to_thread(tls_context, self._endpoint)
        names = dict.fromkeys((self.host, *self._endpoint.other_names))
        for name in names:
            self._tls = {"ssl": context, "server_hostname": name}
            try:
                await super()._connect()  # type: ignore[no-untyped-call]
                return
            except ssl.SSLCertVerificationError as error:
                if error.verify_code not in _NAME_MISMATCHES:
                    raise
        raise OSError(
            f"certificate verify failed: it is not for {' or '.join(names)}. Add that name to the "
            "server's certificate, or ?ssl_check_hostname=false to the URL"
        )


async def _hello(client: Any, endpoint: Endpoint) -> dict[str, Any]:
    await client.send_command("HELLO", 2)  # before 6.2, Redis refuses it without the version
    try:
        server = fields(await client.read_response())
    except exceptions.ResponseError as error:
        if str(error).startswith("unknown command"):
            raise BrokerUnsupported(
                f"Redis at {endpoint} is older than 6.0: {_USE_NEWER}"
            ) from None
        raise
    if server["mode"] == b"cluster" and endpoint.slot_key is None:
        raise BrokerUnsupported(
            f"Redis at {endpoint} is a Redis Cluster, where all of the engine's keys must be in "
            "one slot: give the prefix a hash tag, as in {durable}, and connect to the node that "
            "has its slot"
        )
    version = server["version"].decode()
    if int(version.partition(".")[0]) < 7:
        raise BrokerUnsupported(f"Redis at {endpoint} is {version}: {_USE_NEWER}")
    return server


def _explain(error: exceptions.RedisError, endpoint: Endpoint, user: str) -> BrokerError:
    if isinstance(error, exceptions.AuthenticationError):
        return BrokerAuthFailed(f"Redis at {endpoint} refused user {user}: {error}")
    if "not allowed in cluster mode" in str(error):  # the reply to SELECT, which precedes HELLO
        return BrokerUnsupported(f"Redis at {endpoint} is a Redis Cluster, so use database 0")
    if isinstance(error, exceptions.ResponseError) and not str(error).startswith("DENIED"):
        return BrokerRefused(f"Redis at {endpoint} refused a command: {error}")
    cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
    return BrokerError(f"Redis at {endpoint} cannot be reached: {cause}")
