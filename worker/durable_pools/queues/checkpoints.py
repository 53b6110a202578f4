"""Where a store keeps checkpoints, and what a worker can ask it to do with them.

- A checkpoint belongs to a step and not to a job, because each of the engine's attempts is a new
  job. Its key is one of its queue's, so a pool reaches only its own.
- It is written by a renewal, and so only by the holder of the job's lease.
- Each write also sets the queue's marker. A claim says whether that is set, and only then does a
  worker ask for a job's checkpoint. So a step that never saves costs no call.
"""

from msgspec import Struct, field

TTL_MS = 7 * 86_400_000  # from the last write, of a checkpoint and of a marker
MARKER = "checkpoint:any"  # after the queue's name


def key_of(queue: str, step_id: str) -> str:
    from hashlib import sha256  # slow to import, and most workers have no checkpoints

    digest = sha256(f"{queue} {step_id}".encode(errors="surrogatepass")).hexdigest()
    return f"{queue}checkpoint:{digest[:32]}"


def split_key(key: str) -> tuple[str, str]:
    """The queue, and the digest."""
    queue, _, digest = key.rpartition("checkpoint:")
    return queue, digest


class CheckpointWrite(Struct):
    job: int  # its index among the jobs of the renewal
    key: str
    value: bytes


class CheckpointRequests(Struct):
    """Safe to send again."""

    writes: list[CheckpointWrite] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)  # keys
    removals: list[str] = field(default_factory=list)  # keys
