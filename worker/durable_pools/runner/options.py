"""What a runner is told before it starts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RunnerOptions:
    """Each field is a copy of the setting with the same name."""

    steps: list[str]
    workflows: list[str]
    partition: str | None
    max_payload_bytes: int
    max_payload_depth: int
    event_loop: str
    log_format: str
    log_level: str
