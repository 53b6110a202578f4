"""A TCP proxy on the loopback interface that can lose replies, go silent and be slow."""

import socket
import threading
import time
from contextlib import suppress

from tests.support.waiting import free_port


class Proxy:
    def __init__(self, target_port):
        self.port = free_port()
        self.lose_reply_with = None  # the next reply to hold these bytes ends its connection
        self.lose_reply_to = None  # likewise for the reply to a request that holds these
        self.bytes_a_second = None  # for each connection, in each direction
        self.request_bytes = 0  # so far
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._sockets = []
        self._silent = set()
        self._doomed = set()
        self._blocked = False
        threading.Thread(target=self._accept, daemon=True).start()

    def go_silent(self):
        """Open connections stay open and carry nothing more. New ones work."""
        self._silent.update(self._sockets)

    def lead_to(self, port):
        """New connections go there. Open ones stay where they are."""
        self._target = ("127.0.0.1", port)

    def block(self):
        self._blocked = True
        self._cut(list(self._sockets))

    def unblock(self):
        self._blocked = False

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self._blocked:
                    client.close()
                    continue
                server = socket.create_connection(self._target)
                self._sockets += [client, server]
                for pair in ((client, server, False), (server, client, True)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=pair, daemon=True).start()

    def _carry(self, source, sink, is_reply):
        with suppress(OSError):
            while data := source.recv(2**16):
                if not is_reply:
                    self.request_bytes += len(data)
                if not is_reply and self.lose_reply_to and self.lose_reply_to in data:
                    self.lose_reply_to = None
                    self._doomed.add(sink)
                if source in self._doomed:
                    break
                if is_reply and self.lose_reply_with and self.lose_reply_with in data:
                    self.lose_reply_with = None
                    break
                if source not in self._silent:
                    sink.sendall(data)
                if self.bytes_a_second:
                    time.sleep(len(data) / self.bytes_a_second)
        self._cut([source] if source in self._silent else [source, sink])

    @staticmethod
    def _cut(sockets):
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._cut([self._listener, *self._sockets])
        for each in (self._listener, *self._sockets):
            each.close()
