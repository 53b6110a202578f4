"""/healthz, /readyz and /metrics, answered on the supervisor's own loop."""

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress
from http import HTTPStatus

from durable_pools.errors import StartupError


async def serve_probes(
    port: int, why_not_ready: Callable[[], str | None], metrics: Callable[[], bytes]
) -> asyncio.Server:
    def answer(path: bytes) -> tuple[HTTPStatus, bytes]:
        if path == b"/metrics":
            return HTTPStatus.OK, metrics()
        if path == b"/readyz" and (reason := why_not_ready()):
            return HTTPStatus.SERVICE_UNAVAILABLE, f"{reason}\n".encode()
        if path in (b"/healthz", b"/readyz"):
            return HTTPStatus.OK, b"ok\n"
        return HTTPStatus.NOT_FOUND, b"try /healthz, /readyz or /metrics\n"

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        broken = (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError)
        with closing(writer), suppress(*broken):
            async with asyncio.timeout(10):
                request = await reader.readuntil(b"\r\n\r\n")
                target = request.partition(b" ")[2].partition(b" ")[0]
                status, body = answer(target.partition(b"?")[0])
                head = (
                    f"HTTP/1.1 {status.value} {status.phrase}\r\n"
                    "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                    f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
                )
                writer.write(head.encode() + body)
                await writer.drain()

    try:
        return await asyncio.start_server(handle, port=port)
    except OSError as error:
        raise StartupError(f"cannot listen on port {port}: {error.strerror}") from None
