"""What the death of a pod or of a runner says about the jobs that were in it. It is pure.

- One death says nothing. The jobs run again like any others, each with one stall.
- A job is a *suspect* once there is evidence: its runner has crashed, its container has run out of
  memory, or it has stalled twice. It is also one when another stall would fail it.
- Suspects run in groups, apart from other jobs. When a group dies, none of it gets a stall, and it
  runs again in two halves. So a job is blamed only for a death in which it was alone.
- A step that saves a new checkpoint starts its count of stalls again.
- A job that waits, as after RetryAfter, gets no stall.
- A suspect that runs out of memory alone, in a new runner, fails for good.

A store counts a stall for every job of a dead worker. The next worker corrects that count from the
job's note, which is why a job starts only once its note has been stored.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from durable_pools.wire.notes import Note

_STALLS_OF_A_SUSPECT = 2


class Blame(NamedTuple):
    note: Note  # with the stalls that count
    is_too_large: bool = False  # it needs more memory than a pod has


def after_claim(note: Note, stored_stalls: int, max_stalls: int) -> Blame:
    """`note` is the job's as it was stored."""
    killed_among = note.killed_among
    note = replace(note, killed_among=0)
    if note.is_idle:
        return Blame(replace(note, stalls=min(note.stalls, stored_stalls)))
    if note.among and stored_stalls > note.stalls:
        # Other jobs may have joined a group, unless it was suspected of using too much memory.
        among = note.among if note.is_memory_suspect else killed_among or note.among
        return after_death(note, among, is_out_of_memory=bool(killed_among))
    if max_stalls and note.stalls < stored_stalls - 1 == _stalls_of_a_suspect(max_stalls):
        # It was a suspect already, and its worker died before it could store a note, or start it.
        return Blame(replace(note, stalls=stored_stalls - 1))
    if killed_among:
        before = replace(note, stalls=max(stored_stalls - 1, 0))
        return after_death(before, killed_among, is_out_of_memory=True)
    return Blame(replace(note, stalls=stored_stalls))


def after_death(note: Note, among: int, *, is_out_of_memory: bool) -> Blame:
    """The job was one of `among` that may have caused the death."""
    is_too_large = is_out_of_memory and bool(note.is_memory_suspect) and note.among == among == 1
    after = replace(
        note,
        stalls=note.stalls + (among == 1),
        among=0,
        group=min(math.ceil(among / 2), note.group or among),
        is_memory_suspect=note.is_memory_suspect or is_out_of_memory,
    )
    return Blame(after, is_too_large)


def is_suspect(note: Note, max_stalls: int) -> bool:
    return bool(note.group) or note.stalls >= _stalls_of_a_suspect(max_stalls)


def is_only_doubted(note: Note, max_stalls: int) -> bool:
    """Whether a suspect has nothing against it but stalls, and could survive another."""
    return not note.group and note.stalls < max_stalls


def _stalls_of_a_suspect(max_stalls: int) -> int:
    return max(min(_STALLS_OF_A_SUSPECT, max_stalls), 1)
