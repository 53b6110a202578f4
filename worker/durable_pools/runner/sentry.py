"""Reports failed steps to Sentry, for an app that has imported it."""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from durable_pools.context import StepContext
from durable_pools.errors import Cancelled
from durable_pools.runner.failures import is_hand_over, retry_after

# The packages through which a step's input passes on its way to the step's own code.
_CARRIERS = ("durable_pools", "durable_worker", "pydantic")


def is_imported() -> bool:
    return hasattr(sys.modules.get("sentry_sdk"), "isolation_scope")  # which came with version 2


@contextmanager
def middleware(ctx: StepContext, name: str) -> Iterator[None]:
    import sentry_sdk

    hide_our_variables()  # again, since the app may have called init() since the start
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        scope.set_transaction_name(name, source="task")
        scope.set_tags({"step": name, "run_id": ctx.run_id, "attempt": ctx.attempt})
        try:
            yield
        except BaseException as error:
            was_stopped = ctx.cancelled and isinstance(error, asyncio.CancelledError | Cancelled)
            if not was_stopped and retry_after(error) is None and not is_hand_over(error):
                hide_our_variables()
                sentry_sdk.capture_exception(error)
            raise


def hide_our_variables() -> None:
    """Sentry sends each frame's variables, and those of our frames hold the step's input.

    This goes in front of the app's `before_send`. An event processor would run too early to see
    the stack that `attach_stacktrace` adds.
    """
    if is_imported() and (client := sys.modules["sentry_sdk"].get_client()).is_active():
        theirs = client.options["before_send"]
        if not isinstance(theirs, _WithoutOurVariables):
            client.options["before_send"] = _WithoutOurVariables(theirs)


class _WithoutOurVariables:
    def __init__(self, then: Callable[[Any, Any], Any] | None) -> None:
        self._then = then

    def __call__(self, event: Any, hint: Any) -> Any:
        holders = [each for key in ("exception", "threads") for each in _values(event, key)]
        for holder in (event, *holders):
            for frame in (holder.get("stacktrace") or {}).get("frames", ()):
                if (frame.get("module") or "").partition(".")[0] in _CARRIERS:
                    frame.pop("vars", None)
        return self._then(event, hint) if self._then else event


def _values(event: Any, key: str) -> Any:
    return (event.get(key) or {}).get("values", ())
