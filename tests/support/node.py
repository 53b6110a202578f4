"""Runs the scripts in tests/engine, which use the real engine from npm."""

import fcntl
import json
import os
import signal
import subprocess
import tempfile
import time
from functools import cache
from uuid import uuid4

from tests.cluster import tools
from tests.support.waiting import until

FOLDER = tools.ROOT / "tests" / "engine"


@cache
def node():
    """The node program, once the locked packages are installed."""
    stamp = FOLDER / "node_modules" / ".installed"
    with (FOLDER / "package-lock.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        wanted = lock.read()
        if not stamp.exists() or stamp.read_text() != wanted:
            subprocess.run(
                ["npm", "ci", "--no-audit", "--no-fund", "--loglevel=error"],
                cwd=FOLDER,
                env=os.environ | {"PATH": tools.path_with("node")},
                check=True,
            )
            stamp.write_text(wanted)
    return tools.program("node", "node")


def command(script, *arguments):
    """With the variable BULLMQ=6, the script and all that it imports get that version."""
    hook = ["--import", str(FOLDER / "bullmq6.mjs")] if os.environ.get("BULLMQ") == "6" else []
    return [node(), *hook, str(FOLDER / script), *map(str, arguments)]


class Engine:
    """Starts `count` runs of one step on the real engine. Run n gets the input {"n": n}."""

    def __init__(self, url, step, count=1, *, namespace="-", partition="-", wait=90, **variables):
        self._output = tempfile.TemporaryFile("w+")  # noqa: SIM115
        extra = {name.upper(): json.dumps(value) for name, value in variables.items()}
        self.process = subprocess.Popen(
            command("engine.mjs", url, namespace, partition, step, count),
            env=os.environ | {"WAIT_MS": str(wait * 1000)} | extra,
            stdin=subprocess.PIPE,
            stdout=self._output,
            text=True,
        )
        self._commands = 0

    def tell(self, *command):
        """Returns once the command has been carried out. engine.mjs lists the commands."""
        print(*command, file=self.process.stdin, flush=True)
        self._commands += 1
        answers = b"ok\n" * self._commands
        # It is read by position, since the process writes through the same offset.
        output = self._output.fileno()
        until(lambda: os.pread(output, len(answers), 0) == answers, 60, f"the engine to {command}")

    @property
    def is_running(self):
        return self.process.poll() is None

    def start_no_more(self):
        self.process.send_signal(signal.SIGUSR2)

    def runs(self):
        """Every run as it ended, in order."""
        self.process.wait()
        self._output.seek(0)
        return json.loads(self._output.readlines()[-1])["results"]

    def outputs(self):
        runs = self.runs()
        unfinished = [run for run in runs if run["status"] != "completed"]
        assert not unfinished, f"{len(unfinished)} runs did not complete, such as {unfinished[0]}"
        return [run.get("output") for run in runs]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()
        self._output.close()


class Adapter:
    """The real @boringnode/queue adapter. Each of its methods can be called on this."""

    def __init__(self, url, key_prefix_or_table=""):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = subprocess.Popen(command("adapter.mjs", url, key_prefix_or_table), **pipes)

    def __getattr__(self, method):
        def call(*arguments):
            print(json.dumps([method, *arguments]), file=self._process.stdin, flush=True)
            reply = json.loads(self._process.stdout.readline())
            assert "error" not in reply, reply["error"]
            return reply.get("value")

        return call

    def dispatch(self, queue, name, value, run_id, **envelope):
        """As the AdonisJS engine does."""
        task = {"runId": run_id, "seq": 0, "name": name, "stepId": f"{run_id}:0", "input": value}
        job = {"id": str(uuid4()), "name": "task", "payload": task | {"attempt": 1}, "attempts": 0}
        self.pushOn(queue, job | {"createdAt": int(time.time() * 1000)} | envelope)

    def take(self, queue, timeout=30):
        job = until(lambda: self.popFrom(queue), timeout)
        self.completeJob(job["id"], queue)
        return job["payload"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()


if __name__ == "__main__":
    node()
