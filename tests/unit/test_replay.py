"""`durable-pools replay`, and the file that it reads."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from durable_pools.testing import Harness, load_record
from durable_pools.testing.records import task_of
from durable_pools.wire.failures import FailureRecord
from tests.apps import failing, sdk
from tests.cluster.tools import ROOT

RECORD = {
    "id": "0a1b2c3d",
    "runId": "run",
    "step": "price",
    "stepId": "run:4",
    "task": {"input": {}},
}


def replay(folder, *flags, app="failing", typed="", **changes):
    (file := folder / "record.json").write_text(json.dumps(RECORD | changes), encoding="utf-8-sig")
    command = Path(sys.executable).with_name("durable-pools"), "replay", f"tests.apps.{app}:worker"
    return subprocess.run(
        [*command, file, *flags], cwd=ROOT, input=typed, capture_output=True, text=True, timeout=120
    )


def test_the_debugger_opens_where_the_step_raised(tmp_path):
    done = replay(tmp_path, "--pdb", typed="up\np ctx.state, ctx.step_id\nquit\n")
    assert (done.returncode, "total_of()" in done.stdout) == (1, True)
    assert "({'rate': 2}, 'run:4')" in done.stdout


def test_a_step_that_has_been_fixed_prints_only_its_result(tmp_path):
    done = replay(tmp_path, task={"input": {"total": 4}}, checkpoint=1)
    assert (done.returncode, json.loads(done.stdout)) == (0, {"status": "completed", "output": 8})
    assert "entering price" in done.stderr


def test_a_timeout_shows_where_the_step_was(tmp_path):
    done = replay(tmp_path, step="stick")
    assert (json.loads(done.stdout)["error"]["code"], ", in stick\n" in done.stderr) == (
        "timeout",
        True,
    )


@pytest.mark.parametrize("seconds", [0.3, 600])
def test_a_step_that_blocks_its_loop_times_out(tmp_path, seconds):
    done = replay(tmp_path, step="block", task={"input": seconds})
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (1, "timeout")
    assert seconds < 1 or ", in block\n" in done.stderr


def test_a_step_that_blocks_its_loop_times_out_in_a_harness():
    record = FailureRecord.from_json(RECORD | {"step": "block", "task": {"input": 0.3}})
    with Harness(failing.worker) as harness:
        assert harness.replay(record).error["code"] == "timeout"


def test_the_debugger_opens_in_the_task_that_failed(tmp_path):
    assert "total_of()" in replay(tmp_path, "--pdb", step="fan-out", typed="quit\n").stdout


def test_a_blocking_step_of_the_sdk_fails_as_it_did(tmp_path):
    done = replay(tmp_path, "--pdb", app="sdk", step="sdk.total", typed="quit\n")
    assert ("KeyError: 'total'" in done.stdout, "total()" in done.stdout) == (True, True)


@pytest.mark.parametrize("order", [{}, {"is_local": True}])
def test_the_debugger_opens_where_a_workflow_raised(tmp_path, order):
    turn = {"step": "totalflow", "stepId": None, "task": {"input": order, "history": []}}
    done = replay(tmp_path, "--pdb", app="sdk", typed="quit\n", **turn)
    assert (done.returncode, "total()" in done.stdout) == (1, True)
    assert "KeyError: 'total'\n" in done.stderr


def test_a_harness_says_how_to_replay_an_app_of_the_sdk():
    with pytest.raises(TypeError, match="durable-pools replay"):
        Harness(sdk.worker)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"Record 0a1b2c3d: price", "is not JSON"),
        ('{"id": "é"}'.encode("latin-1"), "neither UTF-8 nor UTF-16"),
        (b'{"items": []}', "is a list of failures"),
        (b'{"cents": 5}', "is not a record of a failure"),
        (b"[" * 100_000, "is not JSON"),
        (json.dumps(RECORD | {"task": None, "leftOut": "too large"}).encode(), "replay: too large"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_file_that_cannot_be_replayed_is_refused_with_the_cause(tmp_path, data, message):
    (file := tmp_path / "record.json").write_bytes(data)
    with pytest.raises(ValueError, match=message):
        task_of(load_record(file))
