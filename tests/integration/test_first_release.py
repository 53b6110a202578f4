"""A worker of the first release and one of today share a queue, as they do during a rollout."""

import signal

import pytest

from tests.support import release
from tests.support.sites import on_redis
from tests.support.waiting import throughout, until
from tests.support.workers import LEASE

pytestmark = on_redis


@pytest.fixture
def launch_old(launch):
    def start(steps, **options):
        # Today's test app may use what that release lacks, so it serves its own.
        folder = release.source()
        worker = launch(steps, env={"PYTHONPATH": str(folder / "worker")}, cwd=folder, **options)
        until(lambda: "durable_pools.runtime.supervisor.shift" in worker.log)
        return worker

    return start


@pytest.fixture(params=["old to new", "new to old"])
def launch_both(request, launch, launch_old):
    return (launch_old, launch) if request.param == "old to new" else (launch, launch_old)


def test_they_share_a_backlog_and_each_step_runs_once(launch, launch_old, bus, journal):
    workers = [each("hold", concurrency=4, poll_interval_ms=10) for each in (launch, launch_old)]
    runs = [bus.dispatch("hold", priority=n % 3 or None) for n in range(600)]
    until(lambda: journal.starts() == 8)  # so each of them has some
    throughout(2 * LEASE, lambda: journal.starts() == 8)  # and neither sweeps the other's

    journal.open()

    until(lambda: bus.result_count() >= 600 and not bus.active("hold"))
    assert sorted(result["runId"] for result in bus.results()) == sorted(runs)
    assert journal.starts() == 600
    assert not any("lost" in worker.log for worker in workers)


def test_a_job_passes_between_them_by_a_drain_a_freeze_and_a_kill(launch_both, bus, journal):
    first, second = launch_both
    draining = first("hold", drain_timeout="0s")
    run = bus.dispatch("hold")
    until(journal.starts)
    frozen = second("hold", max_stalls=5)
    draining.signal()
    until(lambda: journal.starts() == 2)
    assert (draining.exit_code(), bus.stalls("hold")) == (0, 0)

    killed = first("hold", max_stalls=5)
    frozen.signal(signal.SIGSTOP)
    until(lambda: journal.starts() == 3)
    frozen.signal(signal.SIGCONT)
    until(lambda: "another worker has it" in frozen.log)

    killed.kill()
    journal.open()
    assert bus.result(run)["status"] == "completed"
    until(lambda: not bus.active("hold"))
    assert (journal.starts(), bus.result_count()) == (4, 1)


@pytest.mark.parametrize("server", ["redis-7"], indirect=True)
def test_a_worker_of_the_last_release_needs_no_right_that_a_pool_has_lost(launch, bus):
    """`launch` checks that ACL LOG is empty."""
    folder = release.source(release.PREVIOUS)
    # With a backlog it sends several results in one call, which takes other commands than one.
    bus.flood("echo", [bus.task("echo", n, f"run-{n}") for n in range(200)])
    launch("echo", env={"PYTHONPATH": str(folder / "worker")}, cwd=folder, concurrency=32)
    until(lambda: bus.result_count() == 200 or bus.redis.acl_log())
    assert bus.redis.acl_log() == []
