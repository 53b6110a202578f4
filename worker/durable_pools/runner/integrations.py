"""Built-in middleware, for libraries that must be told where a piece of work begins and ends."""

import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from durable_pools.context import StepContext
from durable_pools.runner import sentry
from durable_pools.steps import Middleware


def integrations(runs_on_loop: bool) -> list[Middleware]:
    """The middleware for whichever of these libraries the app has imported."""
    found: list[Middleware] = []
    if sentry.is_imported():
        found.append(sentry.middleware)
    if "django.db" in sys.modules:
        found.append(_django_async if runs_on_loop else _django)
    return found


@contextmanager
def _django(_ctx: StepContext, _name: str) -> Iterator[None]:
    """Django keeps a database connection for each thread, and checks it only between requests."""
    from django.conf import settings
    from django.db import close_old_connections, connections

    if not settings.configured:
        yield
        return
    for each in connections.all(initialized_only=True):
        # A connection outlives a step only with CONN_MAX_AGE, so only those pay for this query.
        if each.connection is not None and not each.is_usable():
            each.close()
    try:
        yield
    finally:
        for each in connections.all(initialized_only=True):
            if each.errors_occurred:
                each.close()
        close_old_connections()


@asynccontextmanager
async def _django_async(_ctx: StepContext, _name: str) -> AsyncIterator[None]:
    """As under Django's ASGI handler, each step's queries get a thread that ends with the step."""
    from asgiref.sync import ThreadSensitiveContext, sync_to_async
    from django.conf import settings
    from django.db import connections

    async with ThreadSensitiveContext():
        try:
            yield
        finally:
            if settings.configured:
                await sync_to_async(connections.close_all)()
