"""How the inputs of a batch step are gathered."""

from dataclasses import dataclass

MAX_BATCH_SIZE = 1024
MAX_BATCH_WAIT_SECONDS = 60


@dataclass(frozen=True)
class Batching:
    """A batch starts once it has `max_size` inputs, or its first has waited `max_wait` seconds."""

    max_size: int
    max_wait: float

    def __post_init__(self) -> None:
        size, wait = self.max_size, self.max_wait
        if not (type(size) is int and 1 <= size <= MAX_BATCH_SIZE):
            raise ValueError(f"max_size is a whole number from 1 to {MAX_BATCH_SIZE}, not {size!r}")
        if not (type(wait) in (int, float) and 0 <= wait <= MAX_BATCH_WAIT_SECONDS):
            raise ValueError(
                f"max_wait is a number of seconds from 0 to {MAX_BATCH_WAIT_SECONDS}, not {wait!r}"
            )
