"""A stand-in for a model provider, which answers 429 beyond its requests or tokens a minute."""

import json
import math
import threading
import time
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REQUESTS, TOKENS, PERIOD = 150, 12_000, 60

served: deque[tuple[float, int]] = deque()  # the time and the tokens of each recent request
lock = threading.Lock()


def admit(tokens: int) -> float:
    """Returns 0, or else the seconds after which to ask again."""
    with lock:
        now = time.monotonic()
        while served and served[0][0] <= now - PERIOD:
            served.popleft()
        if len(served) < REQUESTS and sum(each for _, each in served) + tokens <= TOKENS:
            served.append((now, tokens))
            return 0
        return served[0][0] + PERIOD - now if served else PERIOD


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        words = self.rfile.read(int(self.headers["Content-Length"])).decode().split()
        summary = words[:10]
        tokens = len(words) + len(summary)
        if wait := admit(tokens):
            self.send_response(429)
            self.send_header("Retry-After", str(math.ceil(wait)))
            self.end_headers()
            return
        time.sleep(0.2)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"summary": " ".join(summary), "tokens": tokens}).encode())


class Server(ThreadingHTTPServer):
    request_queue_size = 256


if __name__ == "__main__":
    Server(("", 8000), Handler).serve_forever()
