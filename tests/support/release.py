"""The source of the first release, for tests of what must go on working beside a later one."""

import fcntl
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from tests.cluster import tools

COMMIT = "8723b78"


def source():
    """A folder that holds the release's whole tree. It is taken from git's history, once."""
    folder = tools.CACHE / "releases" / COMMIT
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            archive = subprocess.run(
                ["git", "archive", COMMIT], cwd=tools.ROOT, capture_output=True
            )
            assert not archive.returncode, (
                f"commit {COMMIT} is not in this clone. If it is shallow: git fetch --unshallow"
            )
            unpacked = Path(tempfile.mkdtemp(dir=folder.parent))
            subprocess.run(["tar", "-x", "-C", unpacked], input=archive.stdout, check=True)
            unpacked.rename(folder)
    return folder


def python(*arguments):
    """A command that runs Python with the release's packages in the place of today's."""
    return ["env", f"PYTHONPATH={source() / 'worker'}", sys.executable, *arguments]


@cache
def worker_rights(transport, steps, namespace="default"):
    """The ACL rules that the release's manual has a person print, to make a user by hand."""
    code = (
        "from durable_pools.queues.layouts import layout_of\n"
        "from durable_pools.wire.names import Address\n"
        f"layout = layout_of(Address({transport!r}, namespace={namespace!r}))\n"
        f"print(*layout.worker_rights({steps!r}, []))"
    )
    return subprocess.check_output(python("-c", code), text=True).split()
