"""A job yields exactly one result, and is claimed again only after its lease has run out."""

import asyncio
import json
from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from durable_pools.queues.jobs import Action, ClaimRequest, LeaseOutcome, Message, Settlement
from durable_pools.queues.layouts import layout_of
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.redis.backend import REDIS_TRANSPORTS
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.wire.messages import Kind
from durable_pools.wire.names import Address
from tests.support.sites import on_redis

pytestmark = on_redis

workers = st.sampled_from(range(3))


class Leases(RuleBasedStateMachine):
    """Three consumers on real Redis. Leases last for an hour unless a rule expires them."""

    def __init__(self, server, bus):
        super().__init__()
        server.client.flushall()
        self.server, self.bus, self.run = server, bus, (runner := asyncio.Runner()).run
        self._runner = runner
        layout = layout_of(Address(bus.transport))
        self.queue, self.results = layout.task_queue("step"), layout.queue(Kind.RESULT)
        self.consumers = [self._consumer(number) for number in range(3)]
        self.held = [[], [], []]
        self.dispatched = []
        self.owner = {}  # for each run, the newest claim, unless that was handed back
        self.live = set()  # the runs whose leases have not run out
        self.answered = {}  # for each run, the lease that settled it

    def _consumer(self, number):
        terms = LeaseOptions(instance=f"py-{number}", lease=3600, max_stalls=1000, max_bytes=10_000)
        endpoint = Endpoint.parse(self.server.url)
        return REDIS_TRANSPORTS[self.bus.transport].queue(endpoint, [self.queue], terms)

    def _exchange(self, worker, orders=(), count=0):
        wants = [ClaimRequest(self.queue, count)] if count else []
        reply = self.run(self.consumers[worker].exchange(orders, wants, count))
        assert reply.errors == []
        assert len(reply.jobs) <= count
        return reply

    def _run_of(self, job):
        return json.loads(job.data).get("payload", json.loads(job.data))["runId"]

    def _note_claims(self, jobs):
        for job in jobs:
            run = self._run_of(job)
            assert run not in self.live
            assert run not in self.answered
            self.owner[run] = job
            self.live.add(run)

    @rule(priority=st.none() | st.integers(1, 3))
    def dispatch(self, priority):
        self.dispatched.append(self.bus.dispatch("step", priority=priority))

    @rule(worker=workers, count=st.integers(1, 3))
    def claim(self, worker, count):
        jobs = self._exchange(worker, count=count).jobs
        self._note_claims(jobs)
        self.held[worker] += jobs

    @rule(worker=workers)
    def claim_and_lose_the_reply(self, worker):
        jobs = self._exchange(worker, count=2).jobs
        self._note_claims(jobs)
        assert self.run(self.consumers[worker].release_unknown(self.held[worker])) == len(jobs)
        for job in jobs:
            self._give_up(job)

    @rule(worker=workers)
    def renew(self, worker):
        jobs = self.held[worker]
        reply = self.run(self.consumers[worker].renew(jobs))
        for job, outcome in zip(jobs, reply.outcomes, strict=True):
            if self._check(job, outcome):
                self.live.add(self._run_of(job))

    @rule(
        worker=workers, action=st.sampled_from([Action.COMPLETE, Action.FAIL]), resend=st.booleans()
    )
    def settle(self, worker, action, resend):
        if not self.held[worker]:
            return
        job = self.held[worker].pop(0)
        run = self._run_of(job)
        payload = json.dumps({"runId": run, "output": job.lease.decode()}).encode()
        order = Settlement(action, job, Message(Kind.RESULT, self.results, payload), "reason")
        if self._check(job, *self._exchange(worker, [order]).outcomes):
            self.answered[run] = job.lease.decode()
            self._give_up(job)
        if resend:
            assert self._exchange(worker, [order]).outcomes != [LeaseOutcome.DONE]

    @rule(worker=workers)
    def hand_back(self, worker):
        if self.held[worker]:
            job = self.held[worker].pop()
            if self._check(
                job, *self._exchange(worker, [Settlement(Action.RELEASE, job)]).outcomes
            ):
                self._give_up(job)

    @rule(worker=workers)
    def fall_silent(self, worker):
        self._expire([job for job in self.held[worker] if self._owns(job)])

    @rule(worker=workers)
    def crash(self, worker):
        self.run(self.consumers[worker].close())
        self.consumers[worker], self.held[worker] = self._consumer(worker), []

    @rule(worker=workers)
    def sweep(self, worker):
        for _ in range(2):  # BullMQ marks in one pass and requeues in the next
            self.bus.allow_sweep("step")
            assert self.run(self.consumers[worker].sweep()).errors == []

    @invariant()
    def each_result_is_from_the_one_lease_that_settled_its_job(self):
        results = [(result["runId"], result["output"]) for result in self.bus.results()]
        assert Counter(results) == Counter(self.answered.items())

    def _owns(self, job):
        return self.owner.get(self._run_of(job)) is job

    def _check(self, job, outcome):
        """An order succeeds exactly when nobody has claimed the job since."""
        assert (outcome is LeaseOutcome.DONE) == self._owns(job)
        return outcome is LeaseOutcome.DONE

    def _give_up(self, job):
        del self.owner[self._run_of(job)]
        self.live.discard(self._run_of(job))

    def _expire(self, jobs):
        for job in jobs:
            self.bus.expire_lease("step", job.id)
            self.live.discard(self._run_of(job))

    def teardown(self):
        """Whatever has happened, one healthy worker can finish every job."""
        try:
            self.crash(0)
            self._expire(list(self.owner.values()))
            self.sweep(0)
            self.claim(0, 1000)
            while self.held[0]:
                self.settle(0, Action.COMPLETE, resend=False)
            assert sorted(result["runId"] for result in self.bus.results()) == sorted(
                self.dispatched
            )
        finally:
            for consumer in self.consumers:
                self.run(consumer.close())
            self._runner.close()


@pytest.mark.timeout(300)
def test_no_order_of_claims_renewals_crashes_and_sweeps_loses_or_repeats_a_result(server, bus):
    quick = settings(max_examples=60, stateful_step_count=60)
    run_state_machine_as_test(lambda: Leases(server, bus), settings=quick)
