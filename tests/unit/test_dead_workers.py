"""Whose jobs are requeued before their leases end. The kubelet's times are whole seconds."""

import pytest

from durable_operator.model.objects import Pod, Pool
from durable_operator.pools.observation import Observation
from durable_operator.pools.plan import plan
from durable_operator.pools.snapshot import PoolSnapshot, PoolState
from durable_pools.queues.readings import Holder, QueueReading
from durable_pools.wire.status import Heartbeat
from tests.support.objects import admit, body

SPEC = {"steps": ["a"], "worker": {"image": "i"}}
OLD, NEW = Holder("py-pod", 10_200), Holder("py-pod", 10_950)


def ended(second, reason="Error"):
    times = {"finishedAt": f"1970-01-01T00:00:{second}Z"}
    return {"terminated": {"containerID": "c", "reason": reason, "exitCode": 137, **times}}


def running(second):
    return {"running": {"startedAt": f"1970-01-01T00:00:{second}Z"}}


def dead_of(holders, state, last=None, heartbeat_of=OLD):
    admitted, container = admit({}), {"name": "worker", "state": state, "lastState": last or {}}
    layout, pool = admitted.access.layout, Pool.of(body("pool", "shop", spec=SPEC))
    pod = Pod.of(body("pod", "shop", status={"containerStatuses": [container]}))
    queues = {layout.task_queue("a"): QueueReading(added=0, holders=dict.fromkeys(holders, 1))}
    beats = {layout.heartbeat_key("a", "py-pod"): Heartbeat(started_ms=heartbeat_of.started_ms)}
    seen = Observation(at=12, queues=queues, heartbeats=beats, asked=frozenset(beats))
    return plan(
        PoolSnapshot(
            now=12,
            pool=pool,
            admission=admitted,
            state=PoolState.from_status({}, 0),
            deployment=None,
            pods=[pod],
            observation=seen,
        )
    ).dead


def requeued(*arguments, **options):
    return dead.holders if (dead := dead_of(*arguments, **options)) else set()


@pytest.mark.parametrize(("reason", "remark"), [("OOMKilled", b"o1"), ("Error", b"")])
def test_the_next_worker_is_told_of_a_lack_of_memory_only_if_the_kubelet_saw_it(reason, remark):
    assert dead_of([OLD], ended(11, reason)).remark_on(OLD) == remark


def test_a_worker_that_began_before_its_container_ended_is_dead():
    assert requeued([OLD], ended(11)) == {OLD}


def test_one_that_died_in_its_first_second_is_known_by_the_next_container():
    assert requeued([OLD], running(11), ended(10)) == {OLD}


def test_one_that_died_in_its_first_second_is_known_during_the_back_off():
    assert requeued([OLD], {"waiting": {"reason": "CrashLoopBackOff"}}, ended(10)) == {OLD}


def test_one_that_was_also_replaced_in_that_second_is_known_by_its_successors_heartbeat():
    assert requeued([OLD, NEW], running(10), ended(10), heartbeat_of=NEW) == {OLD}


@pytest.mark.parametrize(
    "states", [[ended(10)], [running(10), ended(10)], [running(11), ended(11, "Unknown")]]
)
def test_nothing_is_requeued_on_a_guess(states):
    assert requeued([OLD], *states) == set()
