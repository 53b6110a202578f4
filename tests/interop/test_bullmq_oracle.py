"""Our batched Lua leaves the same keys as BullMQ's own scripts do, called once for each job.

The scripts are those of the BullMQ that the engine uses. Each seed is a random series of
operations, done by us in one database and by them in another.
"""

import asyncio
import json
import math
import random
from collections import Counter
from functools import cache, partial

import msgpack
import pytest
import redis

from durable_pools.queues.jobs import Action, ClaimRequest, LeaseOutcome, Message, Settlement
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.redis.bullmq.queue import BullQueue
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.wire.messages import Kind, now_ms
from tests.support import node

TASKS, RESULTS = "bull:durable-tasks-step:", "bull:durable-results:"
HOUR_MS, DAY = 3_600_000, 86_400
MAX_STALLS = 1
KEPT = {"removeOnComplete": True, "removeOnFail": {"age": DAY}, "attempts": 0}
RETRIED = {"attempts": 17_282, "backoff": {"type": "fixed", "delay": 5000}, "stackTraceLimit": 1}
OPTIONS = {Kind.TASK: KEPT, Kind.RESULT: KEPT | RETRIED, Kind.DECISION: KEPT | RETRIED}
CLAIM_KEYS = "wait active prioritized events stalled limiter delayed paused meta pc"

# Every key's contents in one call, as {key, type, whether it expires, contents}.
DUMP = """
local found = {}
for _, key in ipairs(redis.call("KEYS", "*")) do
  local kind = redis.call("TYPE", key).ok
  local read = ({string = {"GET"}, hash = {"HGETALL"}, set = {"SMEMBERS"}, list = {"LRANGE", 0, -1},
                 zset = {"ZRANGE", 0, -1, "WITHSCORES"}, stream = {"XRANGE", "-", "+"}})[kind]
  local contents = redis.call(read[1], key, unpack(read, 2))
  found[#found + 1] = {key, kind, redis.call("PTTL", key) > 0, contents}
end
return cjson.encode(found)
"""


@cache
def source(name):
    node.node()
    (file,) = (node.FOLDER / "node_modules/bullmq/dist/cjs/scripts").glob(f"{name}-*.js")
    return file.read_text().partition("`")[2].rpartition("`")[0]


class BullMQ:
    """BullMQ's scripts on one database."""

    def __init__(self, port, db):
        self.redis = redis.Redis(port=port, db=db, decode_responses=True, protocol=2)

    def run(self, name, queue, keys, *arguments):
        pack = partial(msgpack.packb, use_bin_type=False)
        packed = [pack(each) if isinstance(each, dict | list) else each for each in arguments]
        script = self.redis.register_script(source(name))
        return script([queue + key for key in keys.split()], packed)

    def add(self, queue, kind, data, now, **options):
        name, keys = "addStandardJob", "wait paused meta id completed delayed active events marker"
        if "delay" in options:
            name, keys = "addDelayedJob", "marker meta id delayed completed events"
        elif "priority" in options:
            name = "addPrioritizedJob"
            keys = "marker meta id prioritized delayed completed active events pc"
        self.run(name, queue, keys, [queue, "", str(kind), now], data, OPTIONS[kind] | options)

    def claim(self, lease, now):
        options = {"token": lease, "lockDuration": HOUR_MS}
        return self.run("moveToActive", TASKS, f"{CLAIM_KEYS} marker", TASKS, now, options)

    def settle(self, action, job, now):
        job_id = job.id.decode()
        if action is Action.RELEASE:
            keys = "active wait stalled paused meta limiter prioritized marker events"
            arguments = job_id, job.lease, TASKS + job_id
            return self.run("moveJobFromActiveToWait", TASKS, keys, *arguments) >= 0
        if action is Action.DELAY:
            keys = f"marker active prioritized delayed {job_id} events meta stalled wait limiter"
            arguments = TASKS, now, job_id, job.lease, HOUR_MS + 1, "1", "", "0"  # see `delay_ms`
            return self.run("moveToDelayed", TASKS, f"{keys} paused pc", *arguments) == 0
        state, field, value, keep = ("completed", "returnvalue", "null", {"count": 0})
        if action is Action.FAIL:
            state, field, value, keep = ("failed", "failedReason", "why", {"age": DAY})
        options = {"token": job.lease, "keepJobs": keep, "attempts": 0, "maxMetricsSize": ""}
        keys = f"{CLAIM_KEYS} {state} {job_id} metrics:{state} marker"
        arguments = job_id, now, field, value, state, "0", TASKS, options, ""
        return self.run("moveToFinished", TASKS, keys, *arguments) == 0

    def pause(self, queue, paused):
        lists = "wait paused" if paused else "paused wait"
        keys = f"{lists} meta prioritized events delayed marker"
        self.run("pause", queue, keys, "paused" if paused else "resumed")

    def state(self):
        """Everything, but for what may rightly differ."""
        state = {}
        for key, kind, expires, value in json.loads(self.redis.eval(DUMP, 0)) or ():
            if kind == "hash":
                value = dict(zip(value[::2], value[1::2], strict=True))
                value.pop("released", None)  # our own note of the lease that was handed back
                value["opts"] = json.loads(value.get("opts", "null"))
                expires = "failedReason" not in value and expires  # only our failed jobs expire
            elif kind == "set":
                value = sorted(value)
            elif kind == "stream":
                value = [fields for _, fields in value]
            elif key.endswith(":prioritized"):  # we start the tie-breaking counter again sooner
                value = [value[::2], [int(score) >> 32 for score in value[1::2]]]
            elif key.endswith(":stalled-check"):
                value = None
            if not key.endswith((":pc", ":marker")):
                state[key] = (expires, value)
        return state

    def would_wake_a_worker(self, queue):
        """Whether a marker is set for a job that can be claimed. BullMQ leaves spare ones too."""
        paused, most = self.redis.hmget(f"{queue}meta", "paused", "concurrency")
        has_room = not paused and self.redis.llen(f"{queue}active") < int(most or 10**9)
        has_jobs = self.redis.exists(f"{queue}wait", f"{queue}prioritized")
        return bool(has_room and has_jobs and self.redis.zscore(f"{queue}marker", "0") is not None)


class Comparison:
    def __init__(self, server, seed):
        self.random = random.Random(seed)
        self.ours, self.theirs = self.both = BullMQ(server.port, 0), BullMQ(server.port, 1)
        options = LeaseOptions(
            instance="py-1", lease=HOUR_MS / 1000, max_stalls=MAX_STALLS, max_bytes=10_000
        )
        self.queue = BullQueue(Endpoint.parse(server.url), [TASKS], options)
        self.held = []
        self.seen = Counter()

    def data(self):
        return json.dumps({"n": self.random.random()})

    def some_held(self):
        return self.random.sample(self.held, self.random.randint(0, len(self.held)))

    async def engine_adds(self):
        for _ in range(self.random.randint(1, 6)):
            options, now, data = {}, now_ms(), self.data()
            if self.random.random() < 0.4:
                options["priority"] = self.random.randint(1, 3)
            if self.random.random() < 0.3:  # due already, or not in this test
                options["delay"], now = self.random.choice([10, HOUR_MS]), now - 1000
            for each in self.both:
                each.add(TASKS, Kind.TASK, data, now, **options)

    async def we_add(self):
        kind, priority = self.random.choice([*OPTIONS]), self.random.choice([None, 2, -1.5, 1e9])
        batch = [self.data() for _ in range(self.random.randint(1, 4))]
        await self.queue.send(Message(kind, TASKS, data.encode(), priority) for data in batch)
        now = int(self.ours.redis.hget(TASKS + self.ours.redis.get(f"{TASKS}id"), "timestamp"))
        ranks = {None: {}, 2: {"priority": 2**20 - 2}, -1.5: {"priority": 2**20 + 2}}
        for data in batch:
            self.theirs.add(TASKS, kind, data, now, **ranks.get(priority, {"priority": 1}))

    async def exchange(self):
        action = self.random.choice([Action.COMPLETE, *Action])
        count, jobs = self.random.randint(0, 7), self.some_held()
        results = [None if action in (Action.RELEASE, Action.DELAY) else self.data() for _ in jobs]
        settlements = [
            Settlement(action, job, data and Message(Kind.RESULT, RESULTS, data.encode()), "why")
            for job, data in zip(jobs, results, strict=True)
        ]
        for each in settlements:
            each.delay = HOUR_MS / 1000
        reply = await self.queue.exchange(settlements, [ClaimRequest(TASKS, 7)], count)
        assert (reply.errors, reply.outcomes) == ([], [LeaseOutcome.DONE] * len(jobs))

        for job, data in zip(jobs, results, strict=True):
            self.held.remove(job)
            if data:
                self.theirs.add(RESULTS, Kind.RESULT, data, reply.now_ms)
            assert self.theirs.settle(action, job, reply.now_ms)
            self.seen[action] += 1
        for job in reply.jobs:
            listed, job_id, _, _ = self.theirs.claim(job.lease, reply.now_ms)
            assert listed, "BullMQ would not have claimed this job"
            fields = dict(zip(listed[::2], listed[1::2], strict=True))
            assert (job.id.decode(), job.data.decode()) == (job_id, fields["data"])
            assert (job.stalls, job.doomed) == (int(fields.get("stc", 0)), fields.get("defa"))
            assert job.enqueued_ms == int(fields["timestamp"])
            self.seen["doomed" if job.doomed else "claimed"] += 1
        self.held += reply.jobs
        assert len(reply.jobs) == count or TASKS in reply.empty
        if TASKS in reply.empty:
            listed, _, limited_ms, due_ms = self.theirs.claim("unused", reply.now_ms)
            assert not listed
            wait_ms = limited_ms or (due_ms - reply.now_ms if due_ms else math.inf)
            if not reply.jobs:
                assert reply.empty[TASKS] == pytest.approx(wait_ms / 1000, abs=10)
                self.seen["limited" if limited_ms else "delayed" if due_ms else "empty"] += 1

    async def renew(self):
        jobs = self.some_held()
        assert (await self.queue.renew(jobs)).outcomes == [LeaseOutcome.DONE] * len(jobs)
        for job in jobs:
            keys = f"{job.id.decode()}:lock stalled"
            assert self.theirs.run("extendLock", TASKS, keys, job.lease, HOUR_MS, job.id)

    async def lose_leases(self, jobs=None):
        for job in jobs or self.some_held():
            self.held.remove(job)
            for each in self.both:
                each.redis.delete(f"{TASKS}{job.id.decode()}:lock")

    async def a_worker_dies_with_all_that_it_holds(self):
        """Two sweeps find a stall, so single operations would seldom stall a job twice."""
        await self.lose_leases(list(self.held))
        await self.sweep()
        await self.sweep()

    async def sweep(self):
        if self.random.random() < 0.8:  # the interval has passed
            for each in self.both:
                each.redis.delete(f"{TASKS}stalled-check")
        expected = []
        if self.theirs.redis.llen(f"{TASKS}active"):  # with none, we write nothing
            keys = "stalled wait active stalled-check meta paused marker events repeat"
            arguments = MAX_STALLS, TASKS, now_ms(), HOUR_MS
            expected = self.theirs.run("moveStalledJobsToWait", TASKS, keys, *arguments)
        swept = await self.queue.sweep()
        assert (swept.requeued, swept.errors) == (len(expected), [])
        self.ours.redis.pexpire(f"{TASKS}stalled-check", HOUR_MS, xx=True)

    async def pause_or_resume(self):
        queue, paused = self.random.choice([TASKS, RESULTS]), self.random.random() < 0.35
        for each in self.both:
            if paused != each.redis.hexists(f"{queue}meta", "paused"):
                each.pause(queue, paused)

    async def set_limits(self):
        limits = self.random.choice(
            [{}, {}, {}, {"concurrency": 3}, {"concurrency": 9}]
            + [{"max": rate, "duration": HOUR_MS} for rate in (1, 4)]
        )
        for each in self.both:
            each.redis.hdel(f"{TASKS}meta", "concurrency", "max", "duration")
            each.redis.delete(f"{TASKS}limiter")
            for name, value in limits.items():
                each.redis.hset(f"{TASKS}meta", name, value)

    async def a_day_passes(self):
        for each in self.both:
            for job in each.redis.zrange(f"{TASKS}failed", 0, -1):
                each.redis.zincrby(f"{TASKS}failed", -1000 * (DAY + 1), job)

    async def workers_take_the_markers(self):
        for each in self.both:
            each.redis.delete(f"{TASKS}marker", f"{RESULTS}marker")

    async def run(self, steps):
        weights = {
            self.exchange: 10,
            self.engine_adds: 3,
            self.we_add: 2,
            self.renew: 1,
            self.lose_leases: 2,
            self.a_worker_dies_with_all_that_it_holds: 2,
            self.sweep: 3,
            self.pause_or_resume: 2,
            self.set_limits: 1.5,
            self.a_day_passes: 0.5,
        }
        for operation in self.random.choices([*weights], [*weights.values()], k=steps):
            await self.workers_take_the_markers()
            await operation()
            assert self.ours.state() == self.theirs.state(), operation.__name__
            for queue in (TASKS, RESULTS):
                assert self.ours.would_wake_a_worker(queue) >= self.theirs.would_wake_a_worker(
                    queue
                )
        await self.queue.close()
        return self.seen


@pytest.mark.parametrize("server", ["redis", "redis-7", "valkey"], indirect=True)
def test_the_same_operations_leave_the_same_keys(server, request):
    seen = Counter()
    for number in range(8):
        server.client.flushall()
        seen += asyncio.run(Comparison(server, f"{request.node.name}-{number}").run(100))
    assert seen.keys() == {*Action, "claimed", "doomed", "limited", "delayed", "empty"}


async def test_the_event_streams_are_trimmed_to_the_queues_own_length(server):
    queue = BullQueue(
        Endpoint.parse(server.url),
        [TASKS],
        LeaseOptions(instance="py-1", lease=30, max_stalls=1, max_bytes=1000),
    )
    for name in (TASKS, RESULTS):
        server.client.hset(f"{name}meta", "opts.maxLenEvents", 200)
    await queue.send([Message(Kind.TASK, TASKS, b"{}")] * 3000)
    result, jobs = Message(Kind.RESULT, RESULTS, b"{}"), []
    for _ in range(31):
        done = [Settlement(Action.COMPLETE, job, result) for job in jobs]
        jobs = (await queue.exchange(done, [ClaimRequest(TASKS, 100)], 100)).jobs
    await queue.close()

    assert server.client.llen(f"{RESULTS}wait") == 3000
    assert all(200 <= server.client.xlen(f"{name}events") < 300 for name in (TASKS, RESULTS))
