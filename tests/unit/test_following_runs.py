"""Which pools `kubectl durable run` asks, why it says that a step waits, and what a worker logs."""

import json
import os
import time
from contextlib import suppress

import pytest

from durable_operator.model.problems import timestamp
from durable_operator.plugin import run_search
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import BROKERS, POOLS, Kubectl
from durable_operator.plugin.run import checked_run_id
from durable_operator.plugin.waiting import why_waiting
from durable_pools import Worker
from durable_pools.queues.search import START_BYTES
from durable_pools.runner.messages import Finished
from durable_pools.supervisor.step_log import StepLog
from durable_pools.testing import run_step
from durable_pools.wire.messages import Kind, read_head
from durable_pools.wire.payloads import PayloadBounds
from durable_pools.wire.runs import Answer, LiveStep, StepState
from tests.support.job_table import Pod
from tests.unit.test_plugin_commands import BROKEN, pool

STEP = {"step": "a", "state": StepState.WAITING, "queue": "bull:durable-tasks-a:", "place": 3}
LIMIT = {"name": "api", "steps": ["a"]}
SERVING = {"readyReplicas": 2, "active": 8}


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (pool(suspend=True), "spec.suspend"),
        (pool(status={"conditions": [BROKEN]}), "ImagePullFailed: No image."),
        (pool(status={"pods": [{"name": "p", "state": "starting"}]}), "Pod p is starting."),
        (pool(status={"limits": [LIMIT | {"paused": True}]}), "paused the limit api"),
        (pool(status={"limits": [LIMIT | {"rate": "5/m", "used": 5}]}), "api allows 5/m"),
        (pool(status={"limits": [LIMIT | {"concurrency": 2, "running": 2}]}), "allows 2 at once"),
        (
            pool(status=SERVING | {"limits": [LIMIT | {"concurrency": 9, "running": 8}]}),
            "8 running",
        ),
        (
            pool(status=SERVING | {"limits": [LIMIT | {"steps": ["b"], "paused": True}]}),
            "8 running",
        ),
    ],
)
def test_why_a_step_waits(body, why):
    assert why in why_waiting(LiveStep(**STEP), body)


def sleeping(name, waiting=0, **status):
    queue = {"name": name, "key": f"bull:durable-tasks-{name}:wait", "waiting": waiting}
    return pool(name, {"waiting": waiting, "queues": [queue]} | status, namespace="default")


def search(monkeypatch, pools, ask_pool, admin, unserved=()):
    broker = {"metadata": {"name": "default"}, "status": {"unservedQueues": unserved}}
    listed = {POOLS: pools, BROKERS: [broker], "pods": []}
    monkeypatch.setattr(Kubectl, "items", lambda _, resource, *flags: listed[resource])
    monkeypatch.setattr(Kubectl, "admin", lambda _, broker, request: admin(request))
    monkeypatch.setattr(run_search, "ask_pool", lambda pool, _: ask_pool(pool.name))
    return run_search.RunSearch(Kubectl(), "run", (), everywhere=False)


def refuse(_):
    raise Refusal("forbidden")


def test_a_sleeping_pool_is_asked_only_if_it_may_have_the_run_and_only_once(monkeypatch):
    pools = [
        sleeping("quiet"),
        sleeping("failed-long-ago", lastFailureHour=timestamp(time.time() - 8 * 86_400)),
        sleeping("failed", lastFailureHour=timestamp(time.time() - 86_400)),
        sleeping("has-jobs", waiting=1),
    ]
    unserved = [{"namespace": "default", "name": "chrage", "waiting": 4}]
    asked = []
    found = search(monkeypatch, pools, lambda x: asked.append(x) or Answer(), refuse, unserved)

    found.report()
    report = found.report()

    assert (sorted(asked), report.skipped) == (["failed", "has-jobs"], ["quiet", "failed-long-ago"])
    assert report.gaps[0].endswith("No pool serves chrage (4 waiting).")


def test_the_operator_finds_the_steps_of_no_pool_and_of_one_that_cannot_start(monkeypatch):
    typo = STEP | {"step": "chrage", "queue": "bull:durable-tasks-chrage:", "seq": 1}
    answer = {"answer": Answer(steps=[LiveStep(**STEP), LiveStep(**typo)]).to_wire()}
    pools = [sleeping("a", waiting=3, conditions=[BROKEN])]
    unserved = [{"namespace": "default", "name": "chrage", "waiting": 4, "nearest": "charge"}]

    broken, lost = search(monkeypatch, pools, refuse, lambda _: answer, unserved).report().steps

    assert (broken[0], "ImagePullFailed" in broken[1].why) == (pools[0], True)
    assert (lost[0], "No pool serves it. The nearest name is charge." in lost[1].why) == (
        None,
        True,
    )


@pytest.mark.parametrize("character", ["a", '"', "é", "語", "😀"])
def test_a_run_id_is_refused_unless_a_search_reads_far_enough_to_find_it(character):
    longest = ""
    with suppress(Refusal):
        while True:
            longest = checked_run_id(longest + character)
    task = {"runId": longest, "seq": 0, "name": "n" * 200, "stepId": f"{longest}:0", "input": 1}
    assert read_head(json.dumps(task).encode()[:START_BYTES], PayloadBounds()).run_id == longest


def test_every_traceback_of_a_chain_starts_at_the_users_code():
    worker = Worker()

    @worker.middleware
    class Translating:
        def __init__(self, ctx, name):
            pass

        def __enter__(self):
            pass

        def __exit__(self, kind, error, _):
            raise OSError("translated") from error

    @worker.step
    def divide():
        return 1 / 0

    lines = run_step(worker, "divide").error["stack"].splitlines()
    firsts = [lines[n + 1] for n, line in enumerate(lines) if line.startswith("Traceback")]
    assert [line.rpartition(" ")[2] for line in firsts] == ["divide", "__exit__"]


def test_a_log_that_is_not_read_blocks_nothing_and_has_only_whole_lines(caplog):
    reading, writing = os.pipe()
    log, pod = StepLog(writing), Pod()
    pod.claim('a "run"')
    ((ticket, _),) = pod.runners[0].jobs.items()
    result = b'{"runId":"a \\"run\\"","seq":0,"stepId":"s","startedAt":1,"status":"completed"}'
    for _ in range(50):
        log.reported(pod.runners[0], [Finished(ticket, Kind.RESULT, result, True)] * 256, 0.0)

    lines = []
    while "dropped" not in caplog.text:
        lines += map(json.loads, os.read(reading, 2**20).splitlines())
        log.tick([], 0.0)
    lines += map(json.loads, os.read(reading, 2**20).splitlines())
    os.close(reading), os.close(writing)

    assert {(x["runId"], x["step"]) for x in lines} == {('a "run"', "a")}
    starts = [x for x in lines if x["message"] == "step started"]
    assert len(starts) == 256  # and then it was too busy
    assert f"dropped {51 * 256 - len(lines)} lines" in caplog.text
