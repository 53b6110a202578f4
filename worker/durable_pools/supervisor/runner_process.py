"""The supervisor's end of a runner process."""

import asyncio
import logging
import signal
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from subprocess import Popen

from durable_pools.cgroup import oom_kills
from durable_pools.runner.framing import DamagedStream, FrameReader, frame
from durable_pools.runner.messages import Command, Report, decode_report
from durable_pools.supervisor.process_group import kill_group
from durable_pools.wire.failures import MAX_TRACEBACK_CHARACTERS

log = logging.getLogger(__name__)


class RunnerProcess(asyncio.Protocol):
    def __init__(
        self,
        process: "Popen[bytes]",
        channel: socket.socket,
        fault_log: socket.socket,
        remove_files: Callable[[], None],
    ) -> None:
        """`fault_log` is where the runner writes the traceback of a fatal signal."""
        self.pid: int | None = process.pid
        self.ran_out_of_memory = False
        self.last_stack = ""
        self._process = process
        self._channel = channel
        self._fault_log = fault_log
        self._remove_files = remove_files
        self._reader = FrameReader(decode_report)
        self._transport: asyncio.Transport | None = None
        self._is_damaged = False
        self._disconnected = asyncio.get_running_loop().create_future()

    async def run(self, on_reports: Callable[[Sequence[Report]], None]) -> str:
        self._on_reports, killed_before = on_reports, oom_kills()
        with ThreadPoolExecutor(1) as thread:
            ended = asyncio.wrap_future(thread.submit(self._process.wait))
            cleaned = asyncio.wrap_future(thread.submit(self._clean_up))  # once it has ended
            try:
                await asyncio.get_running_loop().create_connection(lambda: self, sock=self._channel)
                ended.add_done_callback(lambda _: self._stop_reading())
                await self._disconnected
                if not self._is_damaged:  # let it end by itself, so that its exit code is its own
                    await asyncio.wait([ended], timeout=1)
            finally:
                self.kill()
                await asyncio.wait([cleaned])
        code, where = await ended, self._last_place()
        if self._is_damaged:
            return "was stopped because something wrote over its messages to the supervisor"
        if code >= 0:
            return f"exited with code {code}{where}"
        self.ran_out_of_memory = code == -signal.SIGKILL and oom_kills() > killed_before
        cause = " when the container ran out of memory (OOM)" if self.ran_out_of_memory else where
        return f"was killed by {signal.Signals(-code).name}{cause}"

    def send(self, command: Command) -> None:
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write(frame(command))

    def unblock(self) -> None:
        self._process.send_signal(signal.SIGUSR2)

    def kill(self) -> None:
        self._process.kill()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        try:
            if reports := self._reader.feed(data):
                self._on_reports(reports)
        except DamagedStream:
            self._is_damaged = True
            self._disconnected.set_result(None)
        except Exception as error:  # a fault of ours, which the event loop would only log
            self._disconnected.set_exception(error)
        else:
            return
        assert self._transport is not None
        self._transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._disconnected.done():
            self._disconnected.set_result(None)

    def _clean_up(self) -> None:
        kill_group(self._process.pid)
        self._remove_files()

    def _stop_reading(self) -> None:
        """A child that the runner forked may hold the socket open. What was sent is still read."""
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RD)

    def _last_place(self) -> str:
        text = ""
        with self._fault_log, suppress(BlockingIOError):
            text = self._fault_log.recv(2**16).decode(errors="replace")
        if text:
            log.error("a runner died here: %s", text)
        self.last_stack = text[:MAX_TRACEBACK_CHARACTERS]
        frames = (line.strip() for line in text.splitlines() if line.startswith("  File "))
        return next((f" at {each}" for each in frames), "")
