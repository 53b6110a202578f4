"""The source of earlier releases, for tests of what must go on working beside a later one."""

import fcntl
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.cluster import tools

FIRST, PREVIOUS = "0.1.0", "0.1.1"
# Both of these report their version as 0.1.0.
COMMITS = {FIRST: "8723b78", PREVIOUS: "49f7ca4"}


def source(version=FIRST):
    """A folder that holds the release's whole tree. It is taken from git's history, once."""
    commit = COMMITS[version]
    folder = tools.CACHE / "releases" / commit
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            archive = subprocess.run(
                ["git", "archive", commit], cwd=tools.ROOT, capture_output=True
            )
            assert not archive.returncode, (
                f"commit {commit} is not in this clone. If it is shallow: git fetch --unshallow"
            )
            unpacked = Path(tempfile.mkdtemp(dir=folder.parent))
            subprocess.run(["tar", "-x", "-C", unpacked], input=archive.stdout, check=True)
            unpacked.rename(folder)
    return folder


def python(*arguments):
    """A command that runs Python with the first release's packages in the place of today's."""
    return ["env", f"PYTHONPATH={source() / 'worker'}", sys.executable, *arguments]
