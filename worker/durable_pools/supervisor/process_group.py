"""Kills a runner together with whatever its steps have started."""

import os
import signal
import time
from contextlib import suppress

import psutil

_CLEANUP_SECONDS = 2
_GONE = (ProcessLookupError, PermissionError, psutil.Error)


def kill_group(leader: int) -> None:
    """Blocks for as long as it takes to free the group's shared memory, and at most 2 s.

    multiprocessing and joblib each start a resource tracker: a process that removes their shared
    memory and semaphores once all others have ended. So the trackers are killed last.
    """
    with suppress(*_GONE):
        os.killpg(leader, signal.SIGSTOP)  # so that none starts a process that the list would lack
        members = _members(leader)
        trackers = [each for each in members if _is_resource_tracker(each)]
        for each in members:
            with suppress(*_GONE):
                each.send_signal(signal.SIGCONT if each in trackers else signal.SIGKILL)
        deadline = time.monotonic() + _CLEANUP_SECONDS
        while any(map(_is_running, trackers)) and time.monotonic() < deadline:
            time.sleep(0.01)
    with suppress(*_GONE):
        os.killpg(leader, signal.SIGKILL)


def _members(leader: int) -> list[psutil.Process]:
    members = []
    for pid in psutil.pids():
        with suppress(*_GONE):
            if os.getpgid(pid) == leader:
                members.append(psutil.Process(pid))
    return members


def _is_resource_tracker(process: psutil.Process) -> bool:
    with suppress(*_GONE):
        return any(".resource_tracker import main" in each for each in process.cmdline())
    return False


def _is_running(process: psutil.Process) -> bool:
    with suppress(*_GONE):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
