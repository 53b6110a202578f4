"""Jobs that have been sorted for `fair_by` are still there for workers that know nothing of it."""

import pytest

from tests.integration.test_first_release import launch_old  # noqa: F401
from tests.support.bus import BUSES
from tests.support.node import Engine
from tests.support.waiting import until

FAIR = {"app": "tests.apps.fair:worker"}
PEERS = {"bullmq": "worker.mjs", "adonis-queue": "adonis-worker.mjs"}


@pytest.fixture(params=BUSES)
def bus(request, server):
    return BUSES[request.param](server.client)


@pytest.mark.parametrize("peer", ["node", "first release"])
def test_another_worker_runs_them_all_in_their_fair_order(
    peer,
    launch,
    launch_old,  # noqa: F811
    node_peer,
    server,
    bus,
    journal,
):
    runs = [bus.dispatch("echo", {"by": key}) for key in "A" * 30 + "BB"]
    ours = launch("echo", drain_timeout="0s", **FAIR)
    until(journal.starts)
    ours.signal()
    assert ours.exit_code() == 0

    if peer == "node":
        node_peer(PEERS[bus.transport], server.port, "durable", 1, "echo")
    else:
        launch_old("echo")

    until(lambda: bus.result_count() >= len(runs))
    assert sorted(result["runId"] for result in bus.results()) == sorted(runs)
    assert [result["output"]["by"] for result in bus.results()][:6].count("B") == 2


@pytest.mark.parametrize("bus", ["bullmq"], indirect=True)
@pytest.mark.parametrize("options", [{}, {"priority": 3}])
def test_the_engines_own_tasks_are_sorted_and_complete(options, launch, server, bus, journal):
    large = {"by": {"customer": "half a pair: \ud83d"}}  # which the step could not return
    with Engine(server.url, "numbered", 30, input=large, step_opts=options) as engine:
        until(lambda: bus.waiting("numbered") == 30)
        late = bus.dispatch("numbered", {"by": "small", "n": 0}, **options)
        journal.open()
        launch("numbered", **FAIR)
        assert engine.outputs() == list(range(30))
    assert late in [entry["key"] for entry in journal.entries("start")][:2]
