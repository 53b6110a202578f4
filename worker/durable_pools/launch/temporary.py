"""Gives each runner a temporary folder of its own, so that a killed one leaves no files behind."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "durable-pools-"
# The names that Python and joblib give to shared memory, in a folder that outlasts a container.
_SHARED_MEMORY = Path("/dev/shm")
_SHARED_MEMORY_NAMES = ("psm_*", "joblib_memmapping_folder_*")


@contextmanager
def worker_folder(temporary: Path) -> Iterator[Path]:
    """A folder for the runners' own, which is locked for as long as this worker lives.

    A pod's volumes outlast its container, so this first removes what dead workers have left.
    """
    if (
        _remove_unlocked_folders(temporary) and os.getpid() == 1
    ):  # no other worker shares this container
        for pattern in _SHARED_MEMORY_NAMES:
            for each in _SHARED_MEMORY.glob(pattern):
                _remove(each)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=temporary))
    with _locked(folder, wait=True):
        (folder / "locked").touch()
        try:
            yield folder
        finally:
            _remove(folder)


@contextmanager
def runner_folder(parent: Path) -> Iterator[Path]:
    parent.mkdir(mode=0o700, exist_ok=True)  # a step may have emptied /tmp
    folder = Path(tempfile.mkdtemp(prefix="", dir=parent))
    try:
        yield folder
    finally:
        _remove(folder)


def _remove_unlocked_folders(temporary: Path) -> bool:
    found = False
    # A folder with no such file is new, and its worker is about to lock it.
    for marker in list(temporary.glob(f"{_PREFIX}*/locked")):
        with suppress(OSError), _locked(marker.parent, wait=False):
            _remove(marker.parent)
            found = True
    return found


@contextmanager
def _locked(folder: Path, *, wait: bool) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    """Remove a file or a tree, including any folders in it that a step has made read-only."""
    if path.is_symlink() or not path.is_dir():
        with suppress(OSError):
            path.unlink()
        return
    for parent, names, _ in os.walk(path):
        for folder in (Path(parent, name) for name in names):
            with suppress(OSError):
                if not folder.is_symlink():
                    folder.chmod(0o700)
    shutil.rmtree(path, ignore_errors=True)
