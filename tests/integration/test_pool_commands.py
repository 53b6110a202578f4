"""`send` and `health` with no more than a worker's login, as in one of a pool's pods."""

import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path

from durable_operator.plugin import pool_client
from durable_operator.plugin.kubectl import Kubectl
from durable_pools.wire.status import read_heartbeat
from tests.integration.test_client import answer, tool
from tests.support.sites import on_one_store, on_redis
from tests.support.waiting import free_port, until

# It runs here whatever `kubectl exec` would run in the pod.
KUBECTL = '#!/bin/sh\nwhile [ "$1" != -- ]; do shift; done\nshift\nexec "$@"\n'


def pods_variables(site, *steps):
    settings = site.settings(site.layout.worker_rights(steps, [])) | {"steps": ",".join(steps)}
    return {f"DURABLE_{name.upper()}": value for name, value in settings.items()}


def test_the_plugin_gets_a_large_result_whole_and_none_of_the_engines(
    launch, bus, site, tmp_path, monkeypatch
):
    answer(bus, "the-engines")
    launch("echo")
    (tmp_path / "kubectl").write_text(KUBECTL)
    (tmp_path / "kubectl").chmod(0o755)
    (tmp_path / "json.py").write_text("raise SystemExit('a module of the app')")
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    for name, value in (pods_variables(site, "echo") | {"PATH": path}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pool_client, "_pod", lambda *_: nullcontext("pod"))
    value = {"text": "é\n\u2028🎉'\"$(x)" * 20_000}  # more than one argument of a command may be

    done = pool_client.run_as_pool(Kubectl(), {}, ["send", "echo", "--input", json.dumps(value)], 1)

    assert (done.exit_code, json.loads(done.stdout)["output"]) == (0, value)
    assert [result["runId"] for result in bus.results()] == ["the-engines"]


def test_health_in_a_pod_shows_its_queues_and_whether_its_worker_is_ready(launch, bus, site):
    bus.dispatch("other")
    bus.dispatch("other")
    worker = launch("echo").ready()
    pod = pods_variables(site, "echo", "other") | {"DURABLE_POD_NAME": "pod"}

    well = tool({}, "health", env=pod | {"DURABLE_HTTP_PORT": str(worker.port)})
    dead = tool({}, "health", env=pod | {"DURABLE_HTTP_PORT": str(free_port())})

    assert ["other", "2", "2", "0", "0"] in [x.split()[:5] for x in well.stdout.splitlines()]
    assert (well.returncode, "This pod's worker is ready." in well.stdout) == (0, True)
    assert (dead.returncode, "not ready: it does not answer" in dead.stdout) == (1, True)


@on_redis
def test_health_lists_workers_for_an_engines_login_and_does_not_guess_for_a_workers(
    launch, bus, site
):
    launch("echo")
    until(lambda: bus.heartbeats("echo"))
    engine = site.settings(site.layout.engine_rights())
    (for_engine,) = json.loads(tool(engine, "health", "--json").stdout)
    (for_pod,) = json.loads(tool({}, "health", "--json", env=pods_variables(site, "echo")).stdout)
    assert (len(for_engine["liveWorkers"]), for_pod["liveWorkers"]) == (1, None)


@on_one_store
def test_a_worker_reports_the_steps_that_it_does_not_serve(launch, bus, server):
    launch("echo")
    until(lambda: bus.heartbeats("echo"))
    (key,) = server.client.keys("*heartbeat:echo:*")
    assert {"echo", "fatal"} <= set(read_heartbeat(server.client.get(key)).image_steps)
