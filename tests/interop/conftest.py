import subprocess

import pytest

from tests.support import node
from tests.support.bus import BullBus


@pytest.fixture
def bus(server):
    return BullBus(server.client)


@pytest.fixture
def node_peer():
    """Starts a script from tests/engine, and returns its process."""
    processes = []

    def start(script, *arguments, env=None):
        command = node.command(script, *arguments)
        processes.append(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()
