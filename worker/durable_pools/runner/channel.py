"""A runner process's end of its socket to the supervisor."""

import asyncio
import os
import socket
import sys
import threading
from collections.abc import Callable
from traceback import walk_stack

from durable_pools.runner.framing import FrameReader, frame
from durable_pools.runner.messages import Command, Report, decode_command


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._sending = threading.Lock()
        self._is_ours = True
        os.register_at_fork(after_in_child=self._disown)

    @property
    def is_sending(self) -> bool:
        return self._sending.locked()

    def send(self, report: Report) -> None:
        """From any thread. It writes at once, so no result waits behind a blocked loop."""
        if self._is_ours:
            data = frame(report)
            with self._sending:
                self._socket.sendall(data)

    def send_unless_nested(self, report: Report) -> None:
        """For code that a signal's handler may call in the middle of this thread's own `send`."""
        stack = walk_stack(sys._getframe()) if self.is_sending else ()
        if not any(each.f_code is Channel.send.__code__ for each, _ in stack):
            self.send(report)

    def listen(self, on_command: Callable[[Command], None], on_end: Callable[[], None]) -> None:
        """Hand commands to `on_command` on the running loop, until the supervisor has gone."""
        reader = FrameReader(decode_command)

        def receive() -> None:
            try:
                commands = reader.feed(data := self._socket.recv(2**16))
            except Exception:  # a step has closed the socket, or read from it
                data = b""
            if not data:
                return on_end()
            for command in commands:
                on_command(command)
            return None

        asyncio.get_running_loop().add_reader(self._socket, receive)
        self._socket.setblocking(True)  # since add_reader has made it non-blocking

    def _disown(self) -> None:
        """A forked child has its own copy of the lock, so its frames would cut into ours."""
        if self._is_ours:
            self._is_ours = False
            os.close(self._socket.detach())
