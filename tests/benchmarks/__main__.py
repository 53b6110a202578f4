"""`python -m tests.benchmarks [NAME...]` runs the benchmarks, one at a time."""

import os
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from tests.support.redis_server import RedisServer

BENCHMARKS = [
    "start",
    "worker",
    "adonis",
    "postgres",
    "postgres_isolation",
    "flow",
    "fairness",
    "runs",
    "judge",
    "probation",
    "scaling",
    "keda",
    "quotas",
    "operator",
    "busy",
    "postgres_pools",
    "replay",
    "rollouts",
    "run_command",
]

for name in sys.argv[1:] or BENCHMARKS:
    if name not in BENCHMARKS:
        sys.exit(f"there is no benchmark {name}: choose from {', '.join(BENCHMARKS)}")
    benchmark = import_module(f"tests.benchmarks.{name}")
    if hasattr(benchmark, "CLUSTER") and "DURABLE_POOLS_CLUSTER" not in os.environ:
        again = [sys.executable, "-m", "tests.benchmarks", name]
        subprocess.run(
            [sys.executable, "-m", "tests.cluster", benchmark.CLUSTER, *again], check=True
        )
        continue
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder)) as server:
        benchmark.run(server)
