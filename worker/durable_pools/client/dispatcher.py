"""The engine's side of a transport, for a Python service that hands out steps."""

import math
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Any, NoReturn, Self
from uuid import uuid4

from durable_pools.client.broker import Broker
from durable_pools.client.health import GroupHealth, health
from durable_pools.client.listener import FeedListener
from durable_pools.client.results import Handler, ResultConsumer
from durable_pools.queues.errors import BrokerUnsupported
from durable_pools.queues.jobs import Message
from durable_pools.queues.protocols import ControlPlane
from durable_pools.wire.messages import ABSENT, Json, Kind
from durable_pools.wire.names import check_name


class Dispatcher:
    """Use it with `async with`, on one event loop, under an engine's login.

    `settings` are the options of `durable-pools run` that say where the work is. Those not given
    come from the DURABLE_* variables. A namespace has one queue of results, so do not consume it
    where a real engine runs.
    """

    def __init__(
        self, redis_url: str | None = None, *, result_concurrency: float = 1, **settings: Any
    ) -> None:
        self._broker = Broker(redis_url, settings)
        self._inspector = self._broker.backend.inspector()
        self._publisher = self._broker.backend.control_plane(self._broker.options)
        self._concurrency = int(result_concurrency) if 1 <= result_concurrency < math.inf else 1

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._publisher:
            await self._publisher.close()
        await self._inspector.close()
        await self._broker.close()

    async def dispatch(
        self,
        name: str,
        input: Any = ABSENT,  # noqa: A002
        *,
        run_id: str | None = None,
        seq: int = 0,
        attempt: int = 1,
        priority: float | None = None,
        context: Json | None = None,
        traceparent: str | None = None,
    ) -> str:
        """Queue a step, and return its step id. A higher priority wins."""
        if priority is not None and not math.isfinite(priority):
            raise ValueError(f"a priority is a finite number, not {priority}")
        run_id = run_id or str(uuid4())
        extras = {"attempt": attempt, "context": context, "traceparent": traceparent}
        await self._broker.send([task(self._broker, name, input, run_id, seq, priority, extras)])
        return f"{run_id}:{seq}"

    async def consume_results(self, handler: Handler) -> NoReturn:
        """Await `handler(result)` for each result, until cancelled.

        If it raises, it is tried again at most 5 s apart for a day, and that run's later results
        wait. Then the result is logged, and kept in the broker for 24 hours.
        """
        await ResultConsumer(self._broker, handler, self._concurrency).run()

    async def cancel(self, run_id: str) -> None:
        """Tell the workers to stop the run's steps, and to start none of those that are queued."""
        await self.publish_control({"kind": "cancel", "runId": run_id})

    async def publish_control(self, message: Json) -> None:
        broker = self._broker
        payload = broker.encode({"from": broker.options.instance, **message})
        await self._control_plane().broadcast([payload])

    def control_events(self) -> AbstractAsyncContextManager[AsyncIterator[Json]]:
        """`async with` gives the control messages from then on, live progress included."""
        return FeedListener(self._control_plane().feed(), self._broker.reply_bounds)

    async def group_health(self, name: str) -> GroupHealth:
        """The depth and the live workers of one step or workflow."""
        return (await self.health(name))[0]

    async def health(self, *names: str) -> list[GroupHealth]:
        """With no names, of every queue in the namespace. It scans the database."""
        return await health(self._inspector, self._broker.layout, names)

    def _control_plane(self) -> ControlPlane:
        if self._publisher is None:
            raise BrokerUnsupported(
                "cancellations and other control messages travel over Redis, not PostgreSQL: "
                "give redis_url too"
            )
        return self._publisher


def task(
    broker: Broker,
    name: str,
    value: Any,
    run_id: str,
    seq: int,
    priority: float | None,
    extras: Json,
) -> Message:
    check_name("the step name", name)
    if type(run_id) is not str or type(seq) is not int:
        raise ValueError(f"a run id is text and a seq is a whole number, not {run_id!r}, {seq!r}")
    group = broker.layout.groups(name)[0]
    ids = {"runId": run_id, "seq": seq, "name": name, "stepId": f"{run_id}:{seq}", "group": group}
    payload = broker.encode({**ids, "input": value, "priority": priority, **extras})
    return Message(Kind.TASK, broker.layout.task_queue(group), payload, priority)
