"""The tenant's side of the protocol: an app with no store of its own asks the engine."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Self
from uuid import uuid4

from durable_pools.client.broker import Broker, with_hint
from durable_pools.client.errors import MalformedReply, ReplyTimeout, RequestFailed
from durable_pools.client.listener import Listener
from durable_pools.client.run_events import tenantless_events
from durable_pools.queues.errors import BrokerRefused, BrokerUnsupported
from durable_pools.queues.jobs import Message
from durable_pools.wire.messages import Json, Kind
from durable_pools.wire.names import DEFAULT

_HINT = "In a pool, set spec.allowStartRuns to true"
_UNSUPPORTED = "unsupported"  # the code of a RequestFailed for a request that this engine lacks
_UNKNOWN_VERB = re.compile("unknown (run-request )?verb")  # how AdonisJS refuses such a request


class Client:
    """Starts runs, and reads and controls them. Use it with `async with`, on one event loop.

    `settings` are the options of `durable-pools run` that say where the work is. Those not given
    come from the DURABLE_* variables, so in a step `Client()` is enough. `tenant` is by default the
    one whose steps are queued there. `token`, or DURABLE_TENANT_TOKEN, is sent in its place, for
    an engine with `verifyTenant`.
    """

    def __init__(
        self,
        redis_url: str | None = None,
        *,
        tenant: str | None = None,
        token: str | None = None,
        timeout: float = 10,
        **settings: Any,
    ) -> None:
        self._broker = Broker(redis_url, settings)
        self._tenant = tenant or self._broker.layout.tenant
        self._claim = token or os.getenv("DURABLE_TENANT_TOKEN", "").strip() or self._tenant
        self._timeout = timeout
        self._awaited: dict[str, asyncio.Future[Json]] = {}
        self._replies: Listener | None = None
        self._subscribing = asyncio.Lock()
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._replies = None
        await self._stack.aclose()
        await self._broker.close()

    async def start_run(
        self,
        workflow: str,
        input: Any = None,  # noqa: A002
        *,
        run_id: str | None = None,
        tags: Sequence[str] | None = None,
        search_attributes: Mapping[str, Any] | None = None,
    ) -> str:
        """Queue the start, and return the run's id. The engine starts one run for each id.

        In a step, derive `run_id` from `ctx.step_id`, so that a rerun starts no second run.
        """
        run_id = run_id or str(uuid4())
        start = {"tenant": self._claim, "workflow": workflow, "input": input, "runId": run_id}
        await self._send(
            Kind.START_RUN, {**start, "tags": tags, "searchAttributes": search_attributes}
        )
        return run_id

    async def get_run(self, run_id: str) -> Any:
        """The `run` with its `timeline` and `children`, or None if the engine has no such run."""
        try:
            return await self.request("getRunDetail", runId=run_id)
        except RequestFailed as error:
            if error.code != _UNSUPPORTED:
                raise
        # AdonisJS gives the same three parts one by one.
        kinds = {"run": "getRun", "timeline": "getCheckpoints", "children": "getRunChildren"}
        detail = {}
        for part, kind in kinds.items():
            detail[part] = await self.request(kind, runId=run_id)
            if detail["run"] is None:
                return None
        return detail

    async def list_runs(self, query: Mapping[str, Any] | None = None) -> Any:
        return await self.request("listRuns", query=query or {})

    async def cancel(self, run_id: str, *, compensate: bool = False) -> Any:
        options = {"opts": {"compensate": True}} if compensate else {}
        return await self.request("cancel", None, runId=run_id, **options)

    async def retry(self, run_id: str) -> Any:
        """Run a failed run again. Only NestJS takes this request."""
        return await self.request("retry", runId=run_id)

    async def signal(self, run_id: str, name: str, payload: Any = None) -> Any:
        """Wake the run that waits for this signal. Only AdonisJS takes this request.

        Returns the run's state, or None if it is not waiting yet and the signal has been kept.
        """
        body = {"kind": "signal", "runId": run_id, "signal": name}
        result = await self._ask(body | ({} if payload is None else {"payload": payload}), None)
        if "data" not in result:  # NestJS answers "ok" to any request that it does not know
            raise _unsupported("signal", "it ignored the request")
        return result["data"]

    async def request(self, kind: str, /, timeout: float | None = None, **fields: Any) -> Any:
        """Any request that the engine knows, with its fields as the engine spells them."""
        return (await self._ask({"kind": kind, **fields}, timeout)).get("data")

    async def _ask(self, body: Json, timeout: float | None) -> Json:
        """The `result` of the reply, if the engine did not refuse."""
        replies, request_id, kind = await self._listen(), str(uuid4()), body["kind"]
        patience, unreadable = self._timeout if timeout is None else timeout, replies.unreadable
        answer = self._awaited[request_id] = asyncio.get_running_loop().create_future()
        try:
            await self._send(
                Kind.RUN_REQUEST, {"requestId": request_id, "tenant": self._claim, "body": body}
            )
            async with asyncio.timeout(patience):
                reply = await answer
        except TimeoutError:
            garbled = replies.unreadable - unreadable
            raise ReplyTimeout(
                f"{kind} got no reply in {patience:g}s"
                + (f", though {garbled} malformed messages came" if garbled else "")
                + ". It may still be carried out. Check that an engine serves tenant requests at "
                + self._broker.layout.queue(Kind.RUN_REQUEST)
            ) from None
        finally:
            del self._awaited[request_id]
        return _result_of(kind, reply)

    @asynccontextmanager
    async def events(self) -> AsyncIterator[AsyncIterator[Json]]:
        """`async with client.events() as events:` gives the tenant's run events from then on."""
        async with AsyncExitStack() as stack:
            if self._tenant != DEFAULT:
                yield await self._open(stack, self._tenant)
                return
            # The engines send the default tenant no events, but broadcast all of them to workers.
            broker = self._broker
            if broker.servers.control_plane is None:
                raise BrokerUnsupported(
                    "the default tenant's events travel over Redis, not PostgreSQL: give redis_url "
                    "too, or a partition"
                )
            presence = broker.backend.presence(broker.options)
            stack.push_async_callback(presence.close)
            listener = Listener(presence.control, broker.settings.limits)
            yield tenantless_events(await stack.enter_async_context(listener))

    async def _open(self, stack: AsyncExitStack, tenant: str | None) -> Listener:
        broker = self._broker
        feed = broker.backend.tenant_feed(broker.options, tenant)
        try:
            listener = Listener(feed, broker.settings.limits, tenant and "event")
            return await stack.enter_async_context(listener)
        except BrokerRefused as error:
            await feed.close()
            raise with_hint(error, _HINT) from None

    async def _listen(self) -> Listener:
        async with self._subscribing:
            if self._replies is None:
                self._replies = await self._open(self._stack, None)
                routing = asyncio.create_task(self._route(self._replies))
                self._stack.push_async_callback(asyncio.wait, [routing])
                self._stack.callback(routing.cancel)
            return self._replies

    async def _route(self, replies: Listener) -> None:
        async for reply in replies:
            answer = self._awaited.get(str(reply.get("requestId")))
            if answer and not answer.done():
                answer.set_result(reply)

    async def _send(self, kind: Kind, fields: Json) -> None:
        broker = self._broker
        payload = broker.encode(fields | broker.layout.return_address(broker.options.instance))
        await broker.send([Message(kind, broker.layout.queue(kind), payload)], _HINT)


def _unsupported(kind: str, evidence: str) -> RequestFailed:
    message = f"this engine does not take the request {kind} from a tenant: {evidence}"
    return RequestFailed(message, _UNSUPPORTED)


def _result_of(kind: str, reply: Json) -> Json:
    match reply.get("result"):
        case {"ok": True}:
            return dict(reply["result"])
        case {"ok": False, "error": {"message": str(message)}} if _UNKNOWN_VERB.match(message):
            raise _unsupported(kind, message)
        case {"ok": False, "error": {"message": str(message), **rest}}:
            raise RequestFailed(message, str(rest["code"]) if "code" in rest else None)
    raise MalformedReply(f"the reply to {kind} has no result or error: {str(reply)[:200]}", reply)
