"""Reading a container's memory, and claiming only what fits in it."""

import os
import subprocess
import sys

import pytest

from durable_pools.supervisor.memory import MemoryGate
from durable_pools.supervisor.meter import Meter

V2 = {
    "memory.max": "1000\n",
    "memory.current": "700\n",
    "memory.stat": "anon 400\ninactive_file 200\n",
    "cpu.max": "50000 100000\n",
}
V1 = {
    "memory/memory.limit_in_bytes": "1000\n",
    "memory/memory.usage_in_bytes": "700\n",
    "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 200\n",
    "cpu/cpu.cfs_quota_us": "50000\n",
    "cpu/cpu.cfs_period_us": "100000\n",
}


def meter(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return Meter(list, folder)


@pytest.mark.parametrize("files", [V1, V2])
def test_a_containers_memory_is_its_working_set(tmp_path, files):
    assert meter(tmp_path, files).memory() == (500, 1000)
    assert meter(tmp_path, files).cores() == 0.5


@pytest.mark.parametrize(
    "files",
    [
        {},
        V2 | {"memory.max": "max\n", "cpu.max": "max 100000\n"},
        V1
        | {"memory/memory.limit_in_bytes": "9223372036854771712\n", "cpu/cpu.cfs_quota_us": "-1"},
    ],
)
def test_with_no_limit_it_is_our_own_memory_against_the_hosts(tmp_path, files):
    used, limit = meter(tmp_path, files).memory()
    assert 2**20 < used < limit < 2**50
    assert meter(tmp_path, files).cores() == os.cpu_count()


def test_the_cpu_time_of_a_runner_that_has_ended_is_counted_once(tmp_path):
    burn = "import time\nwhile time.process_time() < 0.5: pass\nprint(flush=True)\ninput()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", burn], **pipes) as runner:
        pids = [runner.pid]
        meter = Meter(lambda: pids, tmp_path)
        runner.stdout.readline()
        before = meter.cpu_seconds()
        runner.communicate(b"\n")
    pids.clear()
    assert 0 <= meter.cpu_seconds() - before < 0.25


@pytest.fixture
def gate():
    """800 of 1000 may be used, 100 are when idle, and a step of `large` takes 200."""
    gate = MemoryGate(80)
    gate.observe(100, 1000, {}, 0)
    gate.observe(300, 1000, {"large": 1}, 1)
    return gate


def test_as_many_fit_as_the_measured_cost_allows(gate):
    assert gate.room("large", {"large": 1}) == 2


def test_steps_that_have_yet_to_allocate_are_counted(gate):
    gate.observe(300, 1000, {"large": 3}, 2)
    assert gate.room("large", {"large": 3}) == 0


def test_a_new_name_runs_singly_until_it_is_measured(gate):
    assert gate.room("small", {"large": 1}) == 1
    assert gate.room("small", {"large": 1, "small": 1}) == 0
    gate.observe(310, 1000, {"large": 1, "small": 1}, 2)
    assert gate.room("small", {"large": 1, "small": 1}) == 49
    assert gate.room("large", {"large": 1, "small": 1}) == 2


def test_one_step_always_runs(gate):
    gate.observe(990, 1000, {}, 2)
    assert gate.room("large", {}) == 1


def test_one_unusual_step_is_forgotten(gate):
    for second in range(2, 70):
        gate.observe(110, 1000, {"large": 1}, second)
    assert gate.room("large", {"large": 1}) == 69
