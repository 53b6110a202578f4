"""Answers `kubectl durable` on a Unix socket, which it reaches with `kubectl exec`.

The answers have users' data, so they are never on the HTTP port. The socket is a file in the
worker's own container, and whoever can exec into that can read the pool's login anyway. The
supervisor answers because only it knows what its steps are doing, and because a second process with
its own imports could run the container out of memory.
"""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import NoReturn

from durable_pools.logs import ThrottledLog
from durable_pools.queues.backend import backend_of
from durable_pools.queues.layouts import layout_of
from durable_pools.settings import Settings
from durable_pools.supervisor.supervisor import Supervisor
from durable_pools.wire.runs import SOCKET_NAME, Answer, Question, Topic

log = logging.getLogger(__name__)

_CHECK_SECONDS = 5  # that the socket's file is still there, since a step may empty /tmp
_TIMEOUT_SECONDS = 60
_Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], object]


@asynccontextmanager
async def answering(supervisor: Supervisor, settings: Settings) -> AsyncIterator[None]:
    one_search = asyncio.Lock()

    async def answer(question: Question) -> Answer:
        found = Answer()
        if question.topic is not Topic.HELD:
            async with one_search:
                found = await _ask_store(supervisor, settings, question)
        if question.topic in (Topic.RUN, Topic.HELD) and question.run_id:
            found.add_held(supervisor.held_steps(question.run_id))
        return found

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                try:
                    reply = await answer(Question.from_wire(await reader.readline()))
                except ValueError as error:
                    reply = Answer(gaps=[f"The worker does not understand the question: {error}"])
                writer.write(reply.to_wire().encode() + b"\n")
                await writer.drain()

    listening = asyncio.create_task(
        _listen(Path(os.getenv("TMPDIR") or "/tmp", SOCKET_NAME), handle)
    )
    try:
        yield
    finally:
        listening.cancel()
        with suppress(asyncio.CancelledError):
            await listening


async def _ask_store(supervisor: Supervisor, settings: Settings, question: Question) -> Answer:
    from durable_pools.client.runs import ask_store  # slow to import, and seldom needed

    # While the app is loading, only the settings say what the pool serves.
    own = layout_of(settings.address({})), [*settings.steps, *settings.workflows]
    layout, names = supervisor.served or own
    return await ask_store(backend_of(settings.servers, layout), layout, names, question)


async def _listen(path: Path, handle: _Handler) -> NoReturn:
    throttled = ThrottledLog(log)
    while True:
        try:
            with closing(await asyncio.start_unix_server(handle, sock=_bound(path))):  # type: ignore[arg-type]
                while path.exists():
                    await asyncio.sleep(_CHECK_SECONDS)
        except OSError as error:
            throttled.warn("socket", f"kubectl durable run cannot ask this pod: {path}: {error}")
            await asyncio.sleep(60 * _CHECK_SECONDS)


def _bound(path: Path) -> socket.socket:
    """Nobody can connect until it listens, and by then only its owner may."""
    path.unlink(missing_ok=True)  # the volume outlasts a container
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(str(path))
        path.chmod(0o600)
    except OSError:
        listener.close()
        raise
    return listener
