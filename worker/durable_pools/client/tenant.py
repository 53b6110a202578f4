"""The tenant's side of the protocol, by which a program asks the engine to act on runs."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from typing import Any, Self
from uuid import uuid4

from durable_pools.client.broker import Broker, with_hint
from durable_pools.client.errors import MalformedReply, ReplyTimeout, RequestFailed
from durable_pools.client.in_step import new_run_id, steps_tenant
from durable_pools.client.listener import FeedListener
from durable_pools.client.run_events import tenantless_events
from durable_pools.queues.errors import BrokerRefused, BrokerUnsupported
from durable_pools.queues.jobs import Message
from durable_pools.wire.messages import Json, Kind
from durable_pools.wire.names import DEFAULT

_HINT = "In a pool, set spec.allowStartRuns to true"
_UNSUPPORTED = "unsupported"  # the code of a RequestFailed for a request that this engine lacks
_UNKNOWN_VERB = re.compile("unknown (run-request )?verb")  # how AdonisJS 0.25 refuses one


class Client:
    """Starts runs, and reads and controls them. Use it with `async with`, on one event loop.

    `settings` are the options of `durable-pools run` that say where the work is. Those not given
    come from the DURABLE_* variables, so in a step `Client()` is enough, and acts as the tenant of
    that step's run. Otherwise `tenant` is by default the one whose steps are queued there. For an
    engine with `verifyTenant`, give the tenant's auth token as `token` or as DURABLE_TENANT_TOKEN.
    It is then sent instead of the tenant's name.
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
        self._given_tenant = tenant
        self._follows_step = not any(map(settings.get, ("prefix", "namespace", "partition")))
        self._token = token or os.getenv("DURABLE_TENANT_TOKEN", "").strip()
        self._timeout = timeout
        self._awaited: dict[str, asyncio.Future[Json]] = {}
        self._replies: FeedListener | None = None
        self._subscribing = asyncio.Lock()
        self._stack = AsyncExitStack()

    @property
    def _tenant(self) -> str:
        """Found at each use, since a Client that a lifespan has made serves many steps."""
        of_step = steps_tenant() if self._follows_step else None
        return self._given_tenant or of_step or self._broker.layout.tenant

    @property
    def _credential(self) -> str:
        return self._token or self._tenant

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

        In a step, the default id comes from the step's id, the workflow and the input, so a rerun
        starts no second run. If the input differs between reruns, give a `run_id` of your own.
        """
        start = {"workflow": workflow, "input": input}
        with ExitStack() as stack:
            if not run_id:
                what = self._broker.encode({"tenant": self._tenant, **start})
                run_id = stack.enter_context(new_run_id(what))
            more = {"runId": run_id, "tags": tags, "searchAttributes": search_attributes}
            await self._send(Kind.START_RUN, {"tenant": self._credential, **start, **more})
        return run_id

    async def get_run(self, run_id: str) -> Any:
        """The `run` with its `timeline` and `children`, or None if the engine has no such run."""
        try:
            return await self.request("getRunDetail", runId=run_id)
        except RequestFailed as error:
            if error.code != _UNSUPPORTED:
                raise
        # AdonisJS lacks that request, but has one for each of its three parts.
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
        """Run a failed run again. AdonisJS takes this request from 1.0."""
        return await self.request("retry", runId=run_id)

    async def signal(self, run_id: str, name: str, payload: Any = None) -> Any:
        """Wake the run that waits for this signal. NestJS takes this request after 0.67.

        Returns the run's state, or None if it is not waiting yet and the signal has been kept.
        """
        # AdonisJS reads the run and the signal, and NestJS only the token.
        body = {"kind": "signal", "runId": run_id, "signal": name, "token": name}
        result = await self._ask(body | ({} if payload is None else {"payload": payload}), None)
        if "data" not in result:  # an older NestJS answers "ok" to any request that it lacks
            raise _unsupported("signal", "it ignored the request")
        return result["data"]

    async def request(self, kind: str, /, timeout: float | None = None, **fields: Any) -> Any:
        """Any request that the engine knows, with its fields as the engine spells them."""
        return (await self._ask({"kind": kind, **fields}, timeout)).get("data")

    async def _ask(self, body: Json, timeout: float | None) -> Json:
        """The `result` of the reply. Raises RequestFailed if the engine refused."""
        replies = await self._listen()
        request_id = str(uuid4())
        kind = body["kind"]
        timeout = self._timeout if timeout is None else timeout
        unreadable = replies.unreadable
        answer = self._awaited[request_id] = asyncio.get_running_loop().create_future()
        try:
            await self._send(
                Kind.RUN_REQUEST,
                {"requestId": request_id, "tenant": self._credential, "body": body},
            )
            async with asyncio.timeout(timeout):
                reply = await answer
        except TimeoutError:
            garbled = replies.unreadable - unreadable
            raise ReplyTimeout(
                f"{kind} got no reply in {timeout:g}s"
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
            if (control_plane := broker.backend.control_plane(broker.options)) is None:
                raise BrokerUnsupported(
                    "the default tenant's events travel over Redis, not PostgreSQL: give redis_url "
                    "too, or a partition"
                )
            listener = FeedListener(control_plane.feed(), broker.reply_bounds)
            yield tenantless_events(await stack.enter_async_context(listener))

    async def _open(self, stack: AsyncExitStack, tenant: str | None) -> FeedListener:
        broker = self._broker
        feed = broker.backend.tenant_feed(broker.options, tenant)
        try:
            listener = FeedListener(feed, broker.reply_bounds, tenant and "event")
            return await stack.enter_async_context(listener)
        except BrokerRefused as error:
            await feed.close()
            raise with_hint(error, _HINT) from None

    async def _listen(self) -> FeedListener:
        async with self._subscribing:
            if self._replies is None:
                self._replies = await self._open(self._stack, None)
                routing = asyncio.create_task(self._route(self._replies))
                self._stack.push_async_callback(asyncio.wait, [routing])
                self._stack.callback(routing.cancel)
            return self._replies

    async def _route(self, replies: FeedListener) -> None:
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
        case {"ok": False, "error": {"message": str(message), "code": "unsupported-request"}}:
            raise _unsupported(kind, message)
        case {"ok": False, "error": {"message": str(message)}} if _UNKNOWN_VERB.match(message):
            raise _unsupported(kind, message)
        case {"ok": False, "error": {"message": str(message), **rest}}:
            raise RequestFailed(message, str(rest["code"]) if "code" in rest else None)
    raise MalformedReply(f"the reply to {kind} has no result or error: {str(reply)[:200]}", reply)
