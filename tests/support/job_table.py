"""A job table with runners that only note what they are told, and a clock that a test moves."""

import json
from itertools import count

from durable_pools.queues.jobs import Job, LeaseOutcome, Message, ResumeRequest
from durable_pools.runner.messages import Deferred, Finished, Split
from durable_pools.supervisor import scheduler
from durable_pools.supervisor.answers import Rules
from durable_pools.supervisor.jobs import JobTable
from durable_pools.supervisor.records import Phase, RunnerState, ServedName
from durable_pools.wire.batches import Batching
from durable_pools.wire.limits import Limit
from durable_pools.wire.messages import Kind
from durable_pools.wire.payloads import PayloadBounds

_START_MS = 1_000_000  # of the store's clock
TIMEOUT = 5  # of the steps "timed" and "batch"
BATCHING = Batching(max_size=3, max_wait=0.5)


def run_of(entry_or_job):
    return getattr(entry_or_job, "job", entry_or_job).id.decode()


class Pod:
    """Each queue has the name of its step."""

    def __init__(self, runners=1, max_stalls=1, **capacity):
        self.now = 0.0
        self.names = {
            name: ServedName(name, (name,)) for name in ("a", "b", "timed", "batch", "limited")
        }
        self.names["timed"].timeouts["timed"] = self.names["batch"].timeouts["batch"] = TIMEOUT
        self.names["batch"].batching = BATCHING
        self.names["limited"].limits = (Limit("api", concurrency=2),)
        rules = Rules(
            bounds=PayloadBounds(max_bytes=1000),
            max_stalls=max_stalls,
            stalled_too_often="stalled too often",
            address=lambda _job, kind, payload: Message(kind, "results", payload),
        )
        self.table = JobTable(self.names, rules, lambda *_: None)
        self.capacity = scheduler.Capacity(**{"concurrency": 4} | capacity)
        self.runners, self.commands = [], {}
        self.stores_notes = True  # at once
        self._leases = count()
        for _ in range(runners):
            self.add_runner()

    @property
    def store_ms(self):
        return _START_MS + round(1000 * self.now)

    def add_runner(self, **state):
        commands = []
        self.runners.append(runner := RunnerState(commands.append, Phase.SERVING, **state))
        self.commands[runner] = commands
        return runner

    def job(self, run, queue="a", stalls=0, doomed=None, size=100, note=b""):
        task = {"runId": run, "seq": 0, "stepId": f"{run}:0", "name": queue, "input": None}
        lease, data = b"%d" % next(self._leases), json.dumps(task).encode()
        permits = tuple(limit.name for limit in self.names[queue].limits)
        return Job(queue, run.encode(), lease, b"", data, size, 0, stalls, doomed, note, permits)

    def claim(self, *runs, **options):
        """Returns the jobs. Those that can start do."""
        jobs = [self.job(run, **options) for run in runs]
        self.table.claim(jobs, self.now, self.store_ms)
        self.schedule()
        return jobs

    def schedule(self, ready=()):
        if self.stores_notes:
            self.table.leases.unstored.clear()
        starts = scheduler.where_to_start(self.table, self.runners, self.capacity, self.now, ready)
        for runner, entries in starts:
            self.table.start(runner, entries, self.now)

    def resume(self):
        """Every deferred job that the scheduler asks for is given its permits."""
        while (requests := self.claims(()).requests) and isinstance(requests[0], ResumeRequest):
            for job in requests[0].jobs:
                job.permits = tuple(limit.name for limit in requests[0].limits)
            self.table.resume(requests[0].jobs, self.now)
            self.schedule()

    def claims(self, ready=("a", "b"), backlogged=()):
        return scheduler.what_to_claim(
            ready, backlogged, self.table, self.runners, self.capacity, self.now
        )

    def wants(self, *ready):
        """The most that it would now claim from each queue."""
        claims = self.claims(ready or ("a", "b"))
        return {each.queue: min(each.count, claims.max_jobs) for each in claims.requests}

    def running(self):
        return [[run_of(entry) for entry in runner.jobs.values()] for runner in self.runners]

    def finish(self, run):
        for runner in self.runners:
            for ticket, entry in list(runner.jobs.items()):
                if entry.head.run_id == run:
                    self.report(runner, ticket, run)

    def report(self, runner, ticket, run):
        result = json.dumps({"runId": run, "status": "completed"}).encode()
        self.table.finish(runner, Finished(ticket, Kind.RESULT, result, True), self.now)
        self.schedule()

    def retry_after(self, runner, ticket, run, seconds):
        result = json.dumps({"runId": run, "status": "failed"}).encode()
        failure = Finished(ticket, Kind.RESULT, result, False)
        self.table.retry_after(runner, Deferred(seconds, failure), self.now)
        self.schedule()

    def split(self, runner, tickets):
        self.table.split(runner, Split(list(tickets)), self.now)
        self.schedule()

    def crash(self, runner=None, replace=True, is_out_of_memory=False):
        self.runners.remove(runner := runner or self.runners[0])
        self.table.crash(runner, "was killed", self.now, is_out_of_memory)
        if replace:
            self.add_runner()
        self.schedule()

    def wait(self, seconds):
        self.now += seconds
        self.table.expire(self.now)
        self.schedule()

    def handed_back(self):
        """The store accepts the next batch. Returns what the next worker would claim."""
        jobs = [each.job for each in self.table.leases.held.values() if each and not each.message]
        self.settle()
        return {run_of(job): {"stalls": job.stalls, "note": job.note} for job in jobs}

    def settle(self):
        """The store accepts the next batch. Returns each run's action, and its count of stalls."""
        batch = self.table.leases.next_batch(self.now)
        self.table.leases.answered(batch, len(batch) * [LeaseOutcome.DONE], self.now)
        self.schedule()
        return [(run_of(each.job), each.action, each.job.stalls) for each in batch]
