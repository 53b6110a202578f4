import runpy
import sys
from types import SimpleNamespace

from durable_pools.testing import run_step
from tests.cluster.tools import ROOT
from tests.support.node import Engine
from tests.support.waiting import until


def test_the_sdk_app_completes_its_workflow(launch, server, bus):
    env = {"PYTHONPATH": str(ROOT / "examples" / "sdk-app")}
    launch("orders.total", workflows="checkout", app="app:worker", env=env)
    until(lambda: bus.heartbeats("checkout"))
    order = {"lines": [{"cents": 250, "count": 3}]}
    with Engine(server.url, "-", workflow="checkout", input=order) as engine:
        assert engine.outputs() == [{"cents": 750}]


def test_the_gpu_example_loads_its_model_and_uses_it(monkeypatch):
    """With a stand-in for the library, which is gigabytes."""

    def model(path):
        return SimpleNamespace(encode=lambda texts: [[len(path), len(text)] for text in texts])

    monkeypatch.setitem(
        sys.modules, "sentence_transformers", SimpleNamespace(SentenceTransformer=model)
    )
    monkeypatch.setenv("MODEL_PATH", "/m")
    worker = runpy.run_path(ROOT / "examples" / "gpu-model" / "steps.py")["worker"]
    assert run_step(worker, "search.embed", {"text": "abc"}).output == [2, 3]
