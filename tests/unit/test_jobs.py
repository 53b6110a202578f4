"""The job table keeps its promises, in whatever order things go wrong."""

import json
from collections import Counter
from random import Random

import pytest

from durable_pools.queues.jobs import Action, LeaseOutcome, ResumeRequest, Settlement
from durable_pools.runner.messages import BadTask, Cancel, Start
from durable_pools.supervisor.records import Isolation, State
from durable_pools.supervisor.transitions import MAX_SUSPECT_WAIT_SECONDS, MAX_WAIT_SECONDS
from tests.support.job_table import BATCHING, TIMEOUT, Pod, run_of

CONCURRENCY, POD_CAP = 3, 5
QUEUES = ("a", "timed", "batch", "limited")
ODD_JOBS = [{"stalls": 1}, {"stalls": 2, "note": b"s1a4"}, {"size": 9999}, {"doomed": "why"}]


class Worker:
    """The table and the scheduler, between a model of the store and models of the runners."""

    def __init__(self, seed):
        self.random, self.is_calm = Random(seed), False
        runners, max_stalls = self.random.randint(1, 2), self.random.randint(0, 2)
        self.pod = Pod(runners, max_stalls, concurrency=CONCURRENCY, pod_cap=POD_CAP)
        self.pod.stores_notes = False
        self.table, self.leases, self.max_stalls = self.pod.table, self.pod.table.leases, max_stalls
        # The store.
        self.queued = {queue: [] for queue in QUEUES}  # each run, with how to make its job
        self.leased = {}  # by run: the claim that it is leased to
        self.ended = {}  # by run: the settlement that ended it, or None if another worker did
        self.runs = []
        self.permits = set()  # the leases that hold one
        # What the runners and the engine have seen.
        self.executing = {}  # by runner and ticket: the run
        self.told_to_stop = set()
        self.settlements = {}  # by claim
        self.cancelled = set()
        self.died_alone = Counter()
        self.came_stalled = set()  # with more stalls than are allowed
        self.in_flight = None  # a batch that the store has acted on, with the reply on its way

    def step(self):
        """One of the things that can happen next, and then every check."""
        weights = {
            self.dispatch: 4,
            self.receive if self.in_flight else self.send: 20,
            self.renew: 4,
            self.time_passes: 4,
            self.a_step_ends: 12 * bool(self.executing),
            self.a_run_is_cancelled: bool(self.table.unended()),
            self.a_step_asks_to_wait: 3 * bool(self.executing),
            self.another_worker_takes_and_finishes_a_job: 2 * bool(self.leased),
            self.a_batch_fails: 3 * bool(self.pod.names["batch"].batches),
            self.a_runner_crashes: 3 * bool(self.pod.runners),
            self.a_runner_starts: 2 * (len(self.pod.runners) < 2),
            self.drain: 0.1,
        }
        self.random.choices(list(weights), list(weights.values()))[0]()
        self._hear_commands()
        self.every_slot_belongs_to_a_job_that_is_waiting_or_running()
        self.every_lease_is_known_and_has_a_step_or_a_settlement()
        self.suspects_have_their_runner_or_their_pod_to_themselves()
        self.a_limited_job_has_its_permit_exactly_while_it_has_a_slot()

    def dispatch(self):
        queue = self.random.choice(QUEUES)
        for _ in range(self.random.randint(1, 4)):
            options = self.random.choice(ODD_JOBS) if self._sometimes() else {}
            self.runs.append(run := f"run-{len(self.runs)}")
            self.queued[queue].append((run, options))
            if "stalls" in options and not self.max_stalls:
                self.came_stalled.add(run)

    def send(self):
        refused = self._sometimes()
        ready = [queue for queue in QUEUES if self.queued[queue] or self._sometimes()]
        batch, claims = self.leases.next_batch(self.pod.now), self.pod.claims(ready)
        outcomes = [LeaseOutcome.REFUSED if refused else self._settle(each) for each in batch]
        jobs, resumed, updates = [], [], self.leases.permits.take_unsent()
        self.permits -= {each.lease for each in updates.returned} if updates else set()
        for request in () if refused else claims.requests:
            if isinstance(request, ResumeRequest):
                resumed += request.jobs
                continue
            waiting = self.queued[request.queue]
            for _ in range(min(request.count, claims.max_jobs - len(jobs), len(waiting))):
                run, options = waiting.pop(0)
                jobs.append(job := self.pod.job(run, request.queue, **options))
                self.leased[run] = job
        self.permits |= {job.lease for job in (*jobs, *resumed) if job.queue == "limited"}
        self.in_flight = batch, outcomes, jobs, resumed

    def receive(self):
        (batch, outcomes, jobs, resumed), self.in_flight = self.in_flight, None
        if self._sometimes():  # the reply is lost
            self.leases.unanswered(batch)
            self.permits -= {job.lease for job in (*jobs, *resumed)}  # they run out
            for job in jobs:  # as `release_unknown` does
                if self.leased.get(run_of(job)) is job:
                    self._requeue(job)
        else:
            self.leases.answered(batch, outcomes, self.pod.now)
            for job in resumed:
                job.permits = ("api",) * (job.queue == "limited")
            self.table.resume(resumed, self.pod.now)
            admitted = self.table.claim(jobs, self.pod.now, self.pod.store_ms)
            assert not (self.table.draining and admitted)
            self.pod.schedule()

    def renew(self):
        jobs = list(self.leases.held)
        lost = self.leases.renewed(jobs, [self._outcome(job) for job in jobs])
        self.table.lose(lost, self.pod.now)
        self.leases.unstored.clear()
        self.pod.schedule()
        self._hear_commands()
        for runner, ticket in self.executing:
            if ticket in runner.jobs and runner.jobs[ticket].job in lost:
                assert (runner, ticket) in self.told_to_stop

    def another_worker_takes_and_finishes_a_job(self):
        del self.leased[run := self._pick(self.leased)]
        self.ended[run] = None

    def a_step_ends(self):
        runner, ticket = self._pick(self.executing)
        run = self.executing.pop((runner, ticket))
        if not self._sometimes():
            self.pod.report(runner, ticket, run)
        else:
            self.table.reject(runner, BadTask(ticket, "is not JSON"), self.pod.now)
            self.pod.schedule()

    def a_step_asks_to_wait(self):
        runner, ticket = self._pick(self.executing)
        seconds = self.random.choice([0, 2, 30, 10**6])
        self.pod.retry_after(runner, ticket, self.executing.pop((runner, ticket)), seconds)

    def a_batch_fails(self):
        batch = self._pick(self.pod.names["batch"].batches)
        members = [each for each in self.table.unended() if each.runner and each.batch == batch]
        for each in members:
            del self.executing[each.runner, each.ticket]
        self.pod.split(members[0].runner, [each.ticket for each in members])

    def a_runner_crashes(self):
        runner = self._pick(self.pod.runners)
        died = [self.executing.pop(key) for key in list(self.executing) if key[0] is runner]
        if len(died) == 1:
            self.died_alone[died[0]] += 1
        stalls = {job: job.stalls for job in self.leases.held}
        self.pod.crash(runner, replace=not self._sometimes())
        assert len(died) == 1 or all(job.stalls == n for job, n in stalls.items())

    def a_runner_starts(self):
        self.pod.add_runner()
        self.pod.schedule()

    def time_passes(self):
        self.pod.wait(
            self.random.choice([0.1, MAX_WAIT_SECONDS, TIMEOUT, MAX_SUSPECT_WAIT_SECONDS])
        )

    def a_run_is_cancelled(self):
        entry = self._pick(self.table.unended())
        self.cancelled.add(run_of(entry))
        self.table.cancel([entry], self.pod.now)
        self.pod.schedule()

    def drain(self):
        self.table.drain(self.pod.now)
        if self._sometimes():  # its time is up
            self.table.hand_back_all(self.pod.now)
            self.executing.clear()
            self.pod.runners.clear()

    def every_slot_belongs_to_a_job_that_is_waiting_or_running(self):
        slots = [entry for name in self.pod.names.values() for entry in name.in_flight]
        running = [entry for runner in self.pod.runners for entry in runner.jobs.values()]
        assert Counter(slots) == Counter([*self.table.states.in_flight])
        assert Counter(slots) == Counter([*self.table.states.waiting, *running])
        assert {each.state for each in running} <= {State.RUNNING}
        assert {each.state for each in self.table.states.waiting} <= {State.WAITING}
        assert {each.state for each in self.table.states.deferred.values()} <= {State.DEFERRED}
        batches = Counter(each.batch for each in running if each.name.batching)
        assert batches == self.pod.names["batch"].batches
        gathering = Counter(
            each.gathers_as for each in self.table.states.waiting if each.gathers_as
        )
        assert gathering == self.pod.names["batch"].gathering
        assert all(size <= BATCHING.max_size for size in batches.values())
        assert (
            len({each.batch for each in running if each.name.batching and not each.isolation})
            <= CONCURRENCY
        )
        assert sum(not each.name.batching for each in slots) <= POD_CAP
        assert all(len(self.pod.names[q].in_flight) <= CONCURRENCY for q in QUEUES if q != "batch")
        known = {(each, t) for each in self.pod.runners for t in each.jobs}
        assert known == self.executing.keys()

    def every_lease_is_known_and_has_a_step_or_a_settlement(self):
        arriving = self.in_flight[2] if self.in_flight else []
        assert {*self.leased.values()} <= {*self.leases.held, *arriving}
        entries = {entry.job: entry for entry in self.table.unended()}
        for job, settlement in self.leases.held.items():
            if settlement is None:
                assert job in entries
            else:  # only code that has yet to stop outlasts its settlement
                assert job not in entries or entries[job].state is State.RUNNING

    def suspects_have_their_runner_or_their_pod_to_themselves(self):
        running = [entry for runner in self.pod.runners for entry in runner.jobs.values()]
        for entry in running:
            if entry.isolation:
                company = (
                    running if entry.isolation is Isolation.POD else entry.runner.jobs.values()
                )
                assert {each.isolation for each in company} == {entry.isolation}
                assert len(company) <= (entry.note.group or len(company))

    def a_limited_job_has_its_permit_exactly_while_it_has_a_slot(self):
        with_slots = {entry.job.lease for entry in self.pod.names["limited"].in_flight}
        unsent = self.leases.permits.unsent
        returned = {each.lease for each in unsent.returned} if unsent else set()
        arriving = {job.lease for jobs in (self.in_flight or ())[2:] for job in jobs}
        assert with_slots <= self.permits - returned <= with_slots | arriving

    def calm_down(self):
        """Once nothing more goes wrong, every job ends or is back in its queue."""
        self.is_calm = True
        self.a_runner_starts()
        self.pod.wait(3600)  # the longest pause
        for _ in range(4 * len(self.runs) + 10):
            self.receive() if self.in_flight else self.send()
            self.renew()
            while self.executing:
                self.a_step_ends()
                self._hear_commands()
            self.pod.wait(MAX_WAIT_SECONDS / 4)
        assert (self.table.unended(), self.leases.held, self.leased) == ([], {}, {})
        assert not self.permits
        queued = [run for waiting in self.queued.values() for run, _ in waiting]
        assert sorted([*queued, *self.ended]) == sorted(self.runs)
        assert self.table.draining or not queued

    def _sometimes(self):
        return not self.is_calm and self.random.random() < 0.15

    def _pick(self, things):
        return self.random.choice(list(things))

    def _hear_commands(self):
        for runner, commands in self.pod.commands.items():
            for command in commands:
                match command:
                    case Start(jobs):
                        for ticket, data in jobs:
                            self.executing[runner, ticket] = json.loads(data)["runId"]
                    case Cancel(ticket):
                        self.told_to_stop.add((runner, ticket))
            commands.clear()

    def _outcome(self, job):
        if self.leased.get(run_of(job)) is job:
            return LeaseOutcome.DONE
        return (
            LeaseOutcome.TAKEN if self.ended.get(run_of(job), True) is None else LeaseOutcome.GONE
        )

    def _settle(self, settlement):
        job, run = settlement.job, run_of(settlement.job)
        assert self.settlements.setdefault(job, settlement) is settlement
        if (outcome := self._outcome(job)) is not LeaseOutcome.DONE:
            return outcome
        if settlement.action in (Action.RELEASE, Action.DELAY):
            assert settlement.message is None
            self._requeue(job)
            return outcome
        del self.leased[run]
        assert self.ended.setdefault(run, settlement) is settlement
        result = json.loads(settlement.message.payload)
        assert result["runId"] == run
        error = result.get("error", {})
        assert error.get("code") != "cancelled" or run in self.cancelled
        assert error.get("code") != "timeout" or job.queue in ("timed", "batch")
        if "stalled too often" in error.get("message", ""):
            assert self.died_alone[run] > 0 or run in self.came_stalled
            assert job.stalls > self.max_stalls
        return outcome

    def _requeue(self, job):
        del self.leased[run_of(job)]
        self.queued[job.queue].insert(0, (run_of(job), {"stalls": job.stalls, "note": job.note}))


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_no_order_of_faults_repeats_a_result_leaks_a_slot_or_forgets_a_job(first_seed, caplog):
    caplog.set_level("CRITICAL")
    for seed in range(first_seed, first_seed + 50):
        print("seed", seed)
        worker = Worker(seed)
        for _ in range(300):
            worker.step()
        worker.calm_down()


def test_a_step_whose_lease_is_lost_keeps_its_slot_until_it_stops_and_yields_nothing():
    pod = Pod(concurrency=1)
    jobs = pod.claim("1")

    pod.table.lose(pod.table.leases.renewed(jobs, [LeaseOutcome.TAKEN]), pod.now)

    assert pod.commands[pod.runners[0]][-1] == Cancel(pod.table.unended()[0].ticket)
    assert (pod.wants("a"), pod.table.is_finished) == ({}, True)
    pod.finish("1")
    assert (pod.wants("a"), pod.settle(), pod.names["a"].failed) == ({"a": 1}, [], 0)


def test_a_renewal_that_crosses_a_settlement_is_not_taken_for_a_lost_lease():
    pod = Pod()
    jobs = pod.claim("1")
    pod.finish("1")
    assert pod.table.leases.renewed(jobs, [LeaseOutcome.GONE]) == set()
    assert (pod.settle(), pod.table.leases.lost) == ([("1", "complete", 0)], 0)


def test_jobs_that_are_handed_back_keep_their_order_in_the_queue():
    pod = Pod()
    pod.claim("first", "second")
    pod.table.hand_back_all(pod.now)
    assert [run for run, *_ in pod.settle()] == ["second", "first"]  # each goes to the front


def test_a_lease_takes_only_its_first_settlement():
    pod = Pod()
    (job,) = pod.claim("1")
    pod.finish("1")
    pod.table.leases.settle(Settlement(Action.RELEASE, job))
    assert pod.settle() == [("1", "complete", 0)]
