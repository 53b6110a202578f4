"""The login for a new connection: the endpoint's own, or a fresh one from the user's hook."""

import asyncio
import inspect
import pkgutil
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from durable_pools.queues.errors import BrokerAuthFailed, BrokerUnsupported
from durable_pools.queues.redis.endpoint import Endpoint


async def login_for(endpoint: Endpoint) -> tuple[str, str] | None:
    """A user name and a password, or None if the endpoint has no login."""
    username = endpoint.username or "default"
    if endpoint.credentials is None:
        has_login = endpoint.username or endpoint.password
        return (username, endpoint.password or "") if has_login else None

    # The import and the call run on a thread. A cloud's SDK blocks, and this loop renews leases.
    hook = await asyncio.to_thread(_load, endpoint.credentials)
    try:
        given = await asyncio.to_thread(hook)
        given = await given if inspect.isawaitable(given) else given
    except Exception as error:
        raise BrokerAuthFailed(
            f"the credentials hook {endpoint.credentials} raised {type(error).__name__}: {error}"
        ) from None
    match given:
        case str(password) | (str(password),):
            return username, password
        case (str(name), str(password)):
            return name, password
    raise BrokerUnsupported(
        f"the credentials hook {endpoint.credentials} gave a {type(given).__name__}: it must "
        "return a password, or a user name and a password, as text"
    )


@cache
def _load(name: str) -> Callable[[], object]:
    """A function, or the method of one of redis-py's CredentialProviders."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # the app is imported from there too
    try:
        found = pkgutil.resolve_name(name)
    except Exception as error:
        raise BrokerUnsupported(
            f"the credentials hook {name} cannot be imported ({type(error).__name__}: {error}): "
            "name it as module:function"
        ) from None
    hook: Callable[[], object] = getattr(found, "get_credentials", found)
    if not callable(hook):
        raise BrokerUnsupported(f"the credentials hook {name} is not a function")
    return hook
