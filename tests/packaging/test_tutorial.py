"""All of the tutorial that needs no cluster. tests/e2e/pools/test_examples.py has the rest."""

import json
import subprocess
from base64 import b64encode

import pytest

from tests.support import node, tutorial

COMMANDS = tutorial.commands()
INIT = COMMANDS.first_result.splitlines(keepends=True)[0]


def test_a_first_result_takes_at_most_six_commands():
    for commands in (COMMANDS.cluster + COMMANDS.first_result, COMMANDS.own_cluster):
        assert len(commands.splitlines()) <= 6
        assert not {"&&", ";"} & set(commands.split())


def test_it_installs_the_engine_that_the_tests_run():
    locked = json.loads((node.FOLDER / "package.json").read_text())["dependencies"]
    wanted = dict(each.rsplit("@", 1) for each in COMMANDS.npm.split() if "@" in each)
    assert wanted == {name: locked[name] for name in wanted} != {}


@pytest.mark.timeout(300)
def test_from_an_empty_folder_to_a_step_that_runs(server, tmp_path):
    (folder := tmp_path / "greeter").mkdir()
    path = tutorial.with_the_engine(folder)
    blocks = INIT, COMMANDS.test, COMMANDS.run_here
    printed = tutorial.run(blocks, folder, DURABLE_REDIS_URL=server.url, PATH=path)
    expected = "2 passed", "greeting Grace", "Hello, Grace"
    assert [each for each in expected if each not in printed] == []


@pytest.mark.timeout(300)
def test_the_workflow_calls_both_steps(server, tmp_path):
    """A worker on this machine stands for the pool, and the test's Redis for the forwarded port."""
    (folder := tmp_path / "greeter").mkdir()
    path = tutorial.with_the_engine(folder)
    second_step = COMMANDS.release[: COMMANDS.release.index("make ")]
    workflow = COMMANDS.workflow.replace("16379", str(server.port))
    tutorial.run([INIT, second_step, workflow], folder, PATH=path)
    login = {"username": "", "password": "", "db": "3", "prefix": "durable"}
    secret = {"data": {key: b64encode(text.encode()).decode() for key, text in login.items()}}

    url = f"redis://127.0.0.1:{server.port}/3"
    serve = ["durable-pools", "run", "steps:worker", f"--redis-url={url}"]
    with subprocess.Popen(serve, cwd=folder, env={"PATH": path}) as worker:
        try:
            call = [node.node(), "welcome.mts"]
            options = {"input": json.dumps(secret), "text": True, "timeout": 60}
            printed = subprocess.check_output(call, cwd=folder, **options)
        finally:
            worker.terminate()
    assert [printed] == tutorial.blocks("text")
