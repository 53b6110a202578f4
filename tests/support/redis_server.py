"""A real Redis server that a test can stop, freeze and restart."""

import signal
import subprocess
from contextlib import contextmanager

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.cluster import tools
from tests.support.waiting import free_port, until


def answers(client):
    try:
        return client.ping()
    except redis.AuthenticationError:
        return True
    except (redis.ConnectionError, redis.TimeoutError):
        return False


class RedisServer:
    def __init__(self, folder, *options, program=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.port = free_port()
        self.options = list(options)
        self._program = program or tools.program("redis", "redis-server")
        self._process = None
        self.client = redis.Redis(
            port=self.port, decode_responses=True, protocol=2, retry=Retry(NoBackoff(), 0)
        )

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}"

    def start(self):
        arguments = ["--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        arguments += ["--dir", str(self.folder), "--logfile", "redis.log", *self.options]
        self._process = subprocess.Popen([self._program, *arguments])
        until(lambda: answers(self.client), what=f"Redis to start; see {self.folder}/redis.log")
        return self

    def stop(self):
        if self._process is not None:
            self._process.send_signal(signal.SIGCONT)
            self._process.terminate()
            self._process.wait()
            self._process = None
            self.client.connection_pool.disconnect()

    @contextmanager
    def away(self):
        self.stop()
        yield
        self.start()

    @contextmanager
    def frozen(self):
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
