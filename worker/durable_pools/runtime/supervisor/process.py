"""The supervisor's end of a runner process."""

import asyncio
import logging
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import cast

from durable_pools.runtime.protocol import Commands, Receiver, Reports, Sender
from durable_pools.runtime.spawn import Spawned
from durable_pools.runtime.supervisor.meter import oom_kills

log = logging.getLogger(__name__)


class RunnerProcess:
    def __init__(self, spawned: Spawned, reports: Reports) -> None:
        self._spawned = spawned
        self._receiver = Receiver(reports)
        self._writer: asyncio.StreamWriter | None = None
        self.commands = cast(Commands, Sender(self._write))
        self.pid: int | None = spawned.process.pid

    async def run(self) -> str:
        killed_before = oom_kills()
        with ThreadPoolExecutor(1) as thread:
            ended = asyncio.wrap_future(thread.submit(self._spawned.process.wait))
            try:
                reader, writer = await asyncio.open_connection(sock=self._spawned.channel)
                self._writer = writer
                ended.add_done_callback(lambda _: self._hang_up())
                with suppress(ConnectionError):
                    while data := await reader.read(2**20):
                        self._receiver.feed(data)
                writer.close()
                await asyncio.wait([ended], timeout=1)  # so that its own exit code is the one told
            finally:
                self.kill()
        code = await ended
        where = self._last_place()
        if code >= 0:
            return f"exited with code {code}{where}"
        starved = code == -signal.SIGKILL and oom_kills() > killed_before
        cause = " when the container ran out of memory (OOM)" if starved else where
        return f"was killed by {signal.Signals(-code).name}{cause}"

    def _last_place(self) -> str:
        words = ""
        with self._spawned.last_words as ear, suppress(BlockingIOError):
            words = ear.recv(2**16).decode(errors="replace")
        if words:
            log.error("a runner's last words: %s", words)
        frames = (line.strip() for line in words.splitlines() if line.startswith("  File "))
        return next((f" at {frame}" for frame in frames), "")

    def unblock(self) -> None:
        self._spawned.process.send_signal(signal.SIGUSR2)

    def kill(self) -> None:
        """Whatever the steps started goes too."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._spawned.process.pid, signal.SIGKILL)

    def _hang_up(self) -> None:
        """A child that the runner forked may hold the socket open. What was sent is still read."""
        with suppress(OSError):
            self._spawned.channel.shutdown(socket.SHUT_RD)

    def _write(self, frame: bytes) -> None:
        if self._writer is not None and not self._writer.is_closing():
            self._writer.write(frame)
