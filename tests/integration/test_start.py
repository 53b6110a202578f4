"""What a worker's processes load, since each import delays a start from zero."""

import json
import signal

from tests.support.sites import on_one_store
from tests.support.waiting import until

# Python runs this first in each process.
SITECUSTOMIZE = """
import atexit, json, os, pathlib, sys

@atexit.register
def write_modules():
    pathlib.Path(__file__).with_name(f"{os.getpid()}.json").write_text(json.dumps([*sys.modules]))
"""
APP = """
import gc
import durable_pools

worker = durable_pools.Worker()
worker.step("collects")(lambda _: gc.isenabled())
"""
DRIVERS = {"redis", "psycopg"}
SLOW = {"typer", "rich", "pydantic", "prometheus_client"}


def test_each_process_loads_only_what_it_needs(launch, bus, site, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE)
    (tmp_path / "app.py").write_text(APP)
    env = {"PYTHONPATH": str(tmp_path)}
    without_redis = {"redis_url": None} if site.store == "postgres" else {}
    worker = launch("collects", app="app:worker", cwd=tmp_path, env=env, **without_redis)
    assert bus.result(bus.dispatch("collects"))["output"] is True
    pids = worker.process.pid, worker.runners()[0].pid
    worker.signal()
    assert worker.exit_code() == 0

    supervisor, runner = (set(json.loads((tmp_path / f"{pid}.json").read_text())) for pid in pids)
    driver = "psycopg" if without_redis else "redis"
    assert supervisor & {*SLOW, *DRIVERS, "opentelemetry"} == {driver}
    assert runner & {*SLOW, *DRIVERS} == set()


@on_one_store
def test_ctrl_c_before_the_supervisor_has_loaded_shows_no_traceback(launch, tmp_path):
    (tmp_path / "psutil.py").write_text("import time\nprint('loading', flush=True)\ntime.sleep(99)")
    worker = launch("echo", env={"PYTHONPATH": str(tmp_path)})
    until(lambda: "loading" in worker.log)
    worker.signal(signal.SIGINT)
    assert (worker.exit_code(), "Traceback" in worker.log) == (130, False)
