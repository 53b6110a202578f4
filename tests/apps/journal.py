"""The apps' side of tests.support.workers.Journal."""

import asyncio
import json
import os
import time
from pathlib import Path

import psutil

FOLDER = Path(os.environ.get("JOURNAL", "."))


def note(what, key=None, **more):
    with (FOLDER / "journal").open("a") as journal:
        journal.write(json.dumps({"what": what, "key": key, "pid": os.getpid(), **more}) + "\n")


def journal_of(what):
    lines = (FOLDER / "journal").read_text().split("\n")[:-1]
    return [each for each in map(json.loads, lines) if each["what"] == what]


def is_alive(entry):
    """Whether the process that wrote it still runs."""
    try:
        return psutil.Process(entry["pid"]).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def is_open(gate=None):
    return (FOLDER / (gate if isinstance(gate, str) else "gate")).exists()


def block_until(gate=None):
    while not is_open(gate):
        time.sleep(0.02)


async def wait_for(gate=None):
    while not is_open(gate):
        await asyncio.sleep(0.02)
