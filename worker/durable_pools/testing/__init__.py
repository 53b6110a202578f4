"""Run steps in a test as a worker would, with no Redis."""

from durable_pools.testing.harness import Harness, arun_step, run_step
from durable_pools.testing.outcome import StepFailed, StepOutcome
from durable_pools.testing.records import load_record
from durable_pools.wire.failures import FailureRecord

__all__ = [
    "FailureRecord",
    "Harness",
    "StepFailed",
    "StepOutcome",
    "arun_step",
    "load_record",
    "run_step",
]
