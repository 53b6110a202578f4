"""`python -m tests.benchmarks [NAME...]` runs the benchmarks, one at a time."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

from tests.support.redis_server import RedisServer

BENCHMARKS = ["worker", "adonis", "scaling"]

for name in sys.argv[1:] or BENCHMARKS:
    if name not in BENCHMARKS:
        sys.exit(f"there is no benchmark {name}: choose from {', '.join(BENCHMARKS)}")
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder)) as server:
        import_module(f"tests.benchmarks.{name}").run(server)
