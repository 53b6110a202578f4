"""What a job's workers pass on to the next, stored with the job.

A store counts a stall for each job of a worker that dies, whatever that job was doing. So a worker
first writes down what a job is about to do, and whoever claims the job next can tell from that what
the stall means: see `supervisor/blame.py`.

A note is a list of letters, each with a number, such as `s2g4m1`. That form is stored. A reader
ignores letters that it does not know, and of two equal letters the later counts.
"""

import re
from dataclasses import dataclass

_FIELDS = {
    b"s": "stalls",
    b"i": "is_idle",
    b"a": "among",
    b"g": "group",
    b"m": "is_memory_suspect",
    b"t": "suspected_ms",
    b"r": "resume_ms",
    b"d": "deferred_ms",
    b"p": "part",
    b"o": "killed_among",
}
_ENTRY = re.compile(rb"([a-z])([0-9]{1,15})")


@dataclass(frozen=True, slots=True, kw_only=True)
class Note:
    """0 means "none" in every field. Times are the store's."""

    stalls: int = 0  # the job's, when the note was written. More than that show a death since.
    is_idle: int = 0  # its code is not running, and will not start under this note
    among: int = 0  # it runs as one of this many suspects, apart from all other jobs
    group: int = 0  # it is a suspect, and may run with at most this many, itself included
    is_memory_suspect: int = 0  # it was running when its container ran out of memory
    suspected_ms: int = 0  # since when it has waited to run as a suspect
    resume_ms: int = 0  # the time that it asked for with RetryAfter
    deferred_ms: int = 0  # before `resume_ms` by the sum of the delays that it has asked for
    part: int = 0  # its batch has failed, so its next has at most this many members
    killed_among: int = 0  # see `out_of_memory`

    def to_wire(self) -> bytes:
        """Never empty."""
        values = ((letter, getattr(self, name)) for letter, name in _FIELDS.items())
        return b"".join(b"%b%d" % each for each in values if each[1] or each[0] == b"s")

    @classmethod
    def from_wire(cls, text: bytes) -> "Note":
        return cls(
            **{_FIELDS[x]: int(number) for x, number in _ENTRY.findall(text) if x in _FIELDS}
        )


NO_NOTE = Note()


def out_of_memory(jobs: int) -> bytes:
    """What the operator adds to the notes of a container that was killed with this many jobs."""
    return b"o%d" % jobs
