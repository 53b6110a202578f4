"""Real worker processes, and a record of step starts that does not pass through Redis."""

import json
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import psutil

from tests.cluster.tools import ROOT
from tests.support.waiting import free_port, until

LEASE = 2


class Journal:
    """The apps in tests/apps note here what they do, and wait here at gates."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        (folder / "journal").touch()

    def entries(self, what, key=None):
        lines = (self.folder / "journal").read_text().split("\n")[:-1]
        entries = map(json.loads, lines)
        return [e for e in entries if e["what"] == what and key in (None, e["key"])]

    def starts(self, run_id=None):
        return len(self.entries("start", run_id))

    def open(self, gate="gate"):
        (self.folder / gate).touch()


class WorkerProcess:
    def __init__(self, app, journal, settings, env=None, cwd=None):
        self.port = free_port()
        self._log = journal.folder / f"worker-{self.port}.log"
        flags = [
            f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")
            for key, value in settings.items()
        ]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [Path(sys.executable).with_name("durable-pools"), "run", app, *flags],
                cwd=cwd or ROOT,
                env=os.environ
                | {"JOURNAL": str(journal.folder), "DURABLE_HTTP_PORT": str(self.port)}
                | (env or {}),
                stdout=log,
                stderr=log,
            )

    @property
    def log(self):
        return self._log.read_text()

    def get(self, path):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=10) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return None, ""

    @property
    def is_ready(self):
        return self.get("/readyz")[0] == 200

    def ready(self):
        until(lambda: self.is_ready or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        return self

    def runners(self):
        return psutil.Process(self.process.pid).children()

    def signal(self, number=signal.SIGTERM):
        self.process.send_signal(number)

    def drain(self):
        self.signal()
        until(lambda: "draining" in self.log)

    def exit_code(self, timeout=30):
        return self.process.wait(timeout)

    def kill(self):
        self.process.kill()
        self.process.wait()
