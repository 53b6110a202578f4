"""Run steps in a test as a worker would, with no Redis."""

from durable_pools.testing.harness import Harness, arun_step, run_step
from durable_pools.testing.outcome import StepFailed, StepOutcome

__all__ = ["Harness", "StepFailed", "StepOutcome", "arun_step", "run_step"]
