import os
import signal
import tempfile
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

from durable_pools import Worker
from tests.apps.journal import block_until, note

worker = Worker()


@worker.step(timeout=1)
def hold_files(how):
    memory = SharedMemory(create=True, size=4096)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "part").touch()
        note("files", paths=[folder, f"/dev/shm/{memory.name}"])
        if how == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        block_until()
