"""A job that the store loses is still answered, and one that was finished is not answered twice."""

import signal

from tests.support.proxy import Proxy
from tests.support.sites import on_redis
from tests.support.waiting import throughout, until
from tests.support.workers import LEASE


def test_each_lost_job_is_answered_or_queued_again(launch, site, bus, journal):
    # Once a lease has run out, a job that has gone may have been finished by another worker.
    worker = launch("hold,hold-then-fail", concurrency=2, drain_timeout="0s", lease_duration="6s")
    succeeds, fails = bus.dispatch("hold"), bus.dispatch("hold-then-fail")
    unfinished = bus.dispatch("hold", "later")
    until(lambda: journal.starts() == 3)

    site.lose_all_data()

    until(lambda: worker.log.count("has lost job") == 3)
    journal.open()
    assert [bus.result(run)["status"] for run in (succeeds, fails)] == ["completed", "failed"]
    assert journal.entries("interrupted") == []
    worker.signal()
    assert (worker.exit_code(), bus.waiting("hold")) == (0, 1)
    journal.open("later")
    launch("hold")
    assert (bus.result(unfinished)["status"], bus.result_count()) == ("completed", 3)


@on_redis
def test_a_loss_is_noticed_after_an_outage_longer_than_the_lease(launch, bus, journal, server):
    worker = launch("hold", concurrency=2)
    ends_during, ends_after = bus.dispatch("hold", "during"), bus.dispatch("hold")
    until(lambda: journal.starts() == 2)

    with server.away():
        journal.open("during")
        for file in server.folder.glob("appendonlydir/*.incr.aof"):
            file.write_bytes(b"")
        throughout(1.2 * LEASE, lambda: worker.process.poll() is None)

    assert bus.result(ends_during)["status"] == "completed"
    journal.open()
    assert (bus.result(ends_after)["status"], journal.starts()) == ("completed", 2)


def test_a_job_that_another_worker_has_finished_gets_no_second_answer(launch, site, bus, journal):
    with Proxy(site.port) as proxy:
        cut_off = launch("hold", port=proxy.port)
        run = bus.dispatch("hold")
        until(journal.starts)
        proxy.block()
        journal.open()
        launch("hold")
        bus.result(run)

        proxy.unblock()
        until(lambda: "it is finished" in cut_off.log)
        cut_off.signal(signal.SIGTERM)
        assert (cut_off.exit_code(), bus.result_count()) == (0, 1)
