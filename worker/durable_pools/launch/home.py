"""Gives the runners a home folder that can be written, with all that the image has in its own.

A pod's root filesystem is read-only. Libraries look in the home folder for the models that were
fetched when the image was built, and they also write locks and caches beside them. So the folder is
mirrored in the temporary one: the same tree, with small files copied and large ones linked.
"""

import os
import shutil
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_VARIABLES = ("HOME", "XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME")
# These bound the time and space that a start takes. What is beyond them is linked, and read-only.
_MAX_ENTRIES = 5000
_MAX_COPIED_FILE_BYTES = 2**20
_MAX_COPIED_BYTES = 32 * 2**20
_INSTALLED_CODE = ("site-packages", "node_modules")


def writable_home(environment: Mapping[str, str], temporary: Path) -> dict[str, str]:
    """The variables to change. The mirrors outlast a restart of the container, as caches should."""
    # A user with no entry in /etc/passwd has no home, and container runtimes then give it "/".
    named = {"HOME": "/"} | {
        name: environment[name] for name in _VARIABLES if environment.get(name)
    }
    folders = {name: Path(text).absolute() for name, text in named.items()}
    read_only = {name: folder for name, folder in folders.items() if not _is_writable(folder)}
    if not read_only:
        return {}
    mirrors = temporary / f"durable-pools.home.{os.getuid()}"
    mirrors.mkdir(mode=0o700, exist_ok=True)
    if mirrors.lstat().st_uid != os.getuid():
        raise PermissionError(f"{mirrors} belongs to another user")
    changed: dict[str, Path] = {}
    for name, folder in read_only.items():
        if name != "HOME" and "HOME" in changed and folder.is_relative_to(read_only["HOME"]):
            target = changed["HOME"] / folder.relative_to(read_only["HOME"])
            if _is_writable(target):
                changed[name] = target
                continue
        changed[name] = mirrors / name.lower()
        mirror(folder, changed[name])
    return {name: str(folder) for name, folder in changed.items()}


def _is_writable(folder: Path) -> bool:
    """Whether it can be written, or made if it does not exist yet."""
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))  # noqa: PTH110
    return os.access(nearest, os.W_OK)


def mirror(source: Path, target: Path) -> None:
    """Whatever the target has already is left as it is."""
    entries_left, bytes_left = _MAX_ENTRIES, _MAX_COPIED_BYTES
    target.mkdir(exist_ok=True)
    folders = deque([(source, target)])
    while folders:  # level by level, so that the bounds fall on the deepest folders
        original, copy = folders.popleft()
        entries = _entries(original)
        if copy != target and len(entries) > entries_left:
            _link(original, copy)
            continue
        entries_left -= len(entries)
        with suppress(FileExistsError):
            copy.mkdir()
        for entry in entries if not copy.is_symlink() else ():
            inside = copy / entry.name
            if entry.is_symlink():
                # A link within the tree, as Hugging Face's cache has, should stay within it.
                link = entry.readlink()
                leads_to = Path(os.path.normpath(original / link))
                is_inner = not link.is_absolute() and leads_to.is_relative_to(source)
                _link(link if is_inner else entry, inside)
            elif entry.is_dir() and _is_part_of_home(entry):
                folders.append((entry, inside))
            elif _is_small(entry, bytes_left) and not os.path.lexists(inside):
                bytes_left -= entry.stat().st_size
                shutil.copy2(entry, inside)
                inside.chmod(entry.stat().st_mode | 0o600)
            else:
                _link(entry, inside)


def _entries(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if os.access(folder, os.R_OK | os.X_OK) else []


def _is_part_of_home(folder: Path) -> bool:
    """A volume must stay the live one. When the home is "/", only its dot-folders are caches."""
    is_system = folder.parent == Path("/") and not folder.name.startswith(".")
    return not (folder.is_mount() or is_system or folder.name in _INSTALLED_CODE)


def _is_small(entry: Path, bytes_left: int) -> bool:
    is_readable_file = entry.is_file() and os.access(entry, os.R_OK)
    return is_readable_file and entry.stat().st_size <= min(_MAX_COPIED_FILE_BYTES, bytes_left)


def _link(to: Path, at: Path) -> None:
    with suppress(FileExistsError):
        at.symlink_to(to)
