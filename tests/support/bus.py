"""The engine's side of a transport's queues, written apart from the code under test."""

import json
import time
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from uuid import uuid4

import msgpack

from tests.support.captures import capture
from tests.support.waiting import until


def now_ms():
    return int(time.time() * 1000)


class Bus:
    def __init__(self, client, prefix="durable"):
        self.redis = client
        self.prefix = prefix
        self._runs = count()
        self._floods = count(10**6)

    def dispatch(self, name, value=None, *, group=None, priority=None, delay_ms=0, **fields):
        """Queue a step, and return its run id."""
        run_id = fields.pop("runId", None) or f"run-{next(self._runs)}"
        seq = fields.pop("seq", 0)
        group = group or name.replace(":", "-")
        task = {"runId": run_id, "seq": seq, "name": name, "stepId": f"{run_id}:{seq}"}
        task |= {"group": group, "input": value, "attempt": 1, **fields}
        self.push(group, json.dumps(task), priority, delay_ms)
        return run_id

    def task(self, name, value, run_id):
        """The data of a job, for `flood`."""
        ids = {"runId": run_id, "seq": 0, "stepId": f"{run_id}:0"}
        return json.dumps(ids | {"name": name, "input": value, "attempt": 1})

    def push(self, group, *job, **options):
        self.push_to(self.queue(group), *job, **options)

    def failed(self, group):
        """The data and the reason of each job that was kept as failed."""
        return self.failed_in(self.queue(group))

    def results(self):
        return self.messages("results")

    def result(self, run_id, timeout=30):
        """The run's one result."""
        found = until(
            lambda: [r for r in self.results() if r["runId"] == run_id],
            timeout,
            f"the result of {run_id}",
        )
        assert len(found) == 1
        return found[0]

    @contextmanager
    def results_refused(self):
        self.redis.set(self.results_key, "not a queue")
        yield
        self.redis.delete(self.results_key)

    def heartbeats(self, group="*"):
        keys = self.redis.keys(f"{self.prefix}-worker-heartbeat:{group}:*")
        return [json.loads(value) for value in self.redis.mget(keys) if value] if keys else []

    def cancel(self, run_id):
        message = {"kind": "cancel", "runId": run_id, "from": "engine"}
        return self.redis.publish(f"{self.prefix}-control", json.dumps(message))

    def announce(self, kind, run_id, channel="control", **fields):
        """An event of a run, such as run.failed."""
        message = {"kind": "event", "event": {"type": kind, "runId": run_id, **fields}}
        return self.redis.publish(f"{self.prefix}-{channel}", json.dumps(message))

    @property
    def admin_url(self):
        return f"redis://127.0.0.1:{self.redis.get_connection_kwargs()['port']}"

    def under(self, prefix):
        """The queues of another prefix or namespace, on the same server."""
        return type(self)(self.redis, prefix)

    def heartbeat_ttl(self, group, instance):
        return self.redis.ttl(f"{self.prefix}-worker-heartbeat:{group}:{instance}")

    def worker_key_names(self):
        return self.redis.keys(f"{self.prefix}-worker-*")

    def stored_bytes(self, group):
        keys = self.redis.keys(f"{self.queue(group)}*")
        return sum(self.redis.memory_usage(key, 0) or 0 for key in keys)

    def recorded(self, group):
        """How many ended runs are in the queue's record."""
        return self.redis.zcard(f"{self.queue(group)}pool:ended")

    def listeners(self):
        return self.redis.pubsub_numsub(f"{self.prefix}-control")[0][1]

    def subscribe(self, channel):
        """A function that returns all that has been published so far."""
        pubsub, heard = self.redis.pubsub(), []
        pubsub.subscribe(f"{self.prefix}-{channel}")
        pubsub.get_message(timeout=5)

        def so_far():
            while message := pubsub.get_message():
                heard.append(json.loads(message["data"]))
            return heard

        return so_far


class BullBus(Bus):
    transport = "bullmq"

    stalled_too_often = capture("result-bridge-stalled")["data"]["error"]["message"]

    def queue(self, group):
        return self.shared(f"tasks-{group}")

    def shared(self, name):
        return f"bull:{self.prefix}-{name}:"

    def reply(self, _request, text):
        self.redis.publish(f"{self.prefix}-run-reply", text)

    def tell_tenant(self, tenant, event):
        """Returns whether anyone is listening."""
        message = json.dumps({"tenant": tenant, "event": event})
        return self.redis.publish(f"{self.prefix}-tenant-events-{tenant}", message)

    def push_to(self, queue, data, priority=None, delay_ms=0, client=None):
        options = {"removeOnComplete": True, "removeOnFail": {"age": 86400}}
        script, keys = (
            "addStandardJob-9",
            "wait paused meta id completed delayed active events marker",
        )
        if priority is not None:
            options["priority"] = 2**20 - priority
            script, keys = (
                "addPrioritizedJob-9",
                "marker meta id prioritized delayed completed active events pc",
            )
        if delay_ms:
            options["delay"] = delay_ms
            script, keys = "addDelayedJob-6", "marker meta id delayed completed events"
        arguments = msgpack.packb([queue, "", "task", now_ms()]), data, msgpack.packb(options)
        self.redis.register_script(_bull_script(script))(
            [queue + key for key in keys.split()], arguments, client
        )

    def push_with_id(self, group, job, data):
        self.redis.hset(self.queue(group).encode() + job, mapping={"data": data, "timestamp": 1})
        self.redis.lpush(f"{self.queue(group)}wait", job)

    def flood(self, group, tasks):
        """Queue many jobs, which all come into view at the same moment."""
        queue, pipeline = self.queue(group), self.redis.pipeline(transaction=False)
        options = json.dumps({"removeOnComplete": True, "removeOnFail": {"age": 86400}})
        for data in tasks:
            job = next(self._floods)
            fields = {"name": "task", "data": data, "opts": options, "timestamp": now_ms()}
            pipeline.hset(f"{queue}{job}", mapping={**fields, "delay": 0, "priority": 0})
            pipeline.lpush(f"{queue}staged", job)
        pipeline.execute()
        self.redis.rename(f"{queue}staged", f"{queue}wait")
        self.redis.zadd(f"{queue}marker", {"0": 0})

    def result_count(self):
        return self.redis.llen(self.results_key)

    def messages(self, queue):
        base = self.shared(queue)
        pipeline = self.redis.pipeline(transaction=False)
        for job in reversed(self.redis.lrange(f"{base}wait", 0, -1)):
            pipeline.hget(base + job, "data")
        return [json.loads(data) for data in pipeline.execute()]

    def beats(self):
        return self.subscribe("heartbeat")

    def descriptor(self, group, instance):
        value = self.redis.get(f"{self.prefix}-worker-descriptor:{group}:{instance}")
        return value and json.loads(value)

    def waiting(self, group):
        queue = self.queue(group)
        return self.redis.llen(f"{queue}wait") + self.redis.zcard(f"{queue}prioritized")

    def active(self, group):
        return self.redis.llen(f"{self.queue(group)}active")

    def stalls(self, group):
        queue = self.queue(group)
        jobs = [
            *self.redis.lrange(f"{queue}wait", 0, -1),
            *self.redis.lrange(f"{queue}active", 0, -1),
        ]
        return sum(int(self.redis.hget(queue + job, "stc") or 0) for job in jobs)

    def failed_in(self, queue):
        jobs = self.redis.zrange(f"{queue}failed", 0, -1)
        return [tuple(self.redis.hmget(queue + job, "data", "failedReason")) for job in jobs]

    def expire_lease(self, group, job):
        self.redis.delete(self.queue(group).encode() + job + b":lock")

    def allow_sweep(self, group):
        """Let the next sweep go ahead, however recent the last."""
        self.redis.delete(f"{self.queue(group)}stalled-check")

    def orphan(self, group):
        """A job whose worker died long ago."""
        self.redis.lpush(f"{self.queue(group)}active", 1)

    def break_queue(self, group):
        self.redis.set(f"{self.queue(group)}wait", "not a list")

    @property
    def results_key(self):
        return f"bull:{self.prefix}-results:wait"


@cache
def _bull_script(name):
    return (Path(find_spec("bullmq").origin).parent / "commands" / f"{name}.lua").read_text()


class AdonisBus(Bus):
    transport = "adonis-queue"
    stalled_too_often = "remote step worker failed: stalled more than 1 times"

    def __init__(self, client, prefix="durable", key_prefix=""):
        super().__init__(client, prefix)
        self._root = f"{key_prefix}jobs::{prefix}:"

    def queue(self, group):
        return self.shared(f"tasks:{group}")

    def shared(self, name):
        return f"{self._root}{name}::"

    def reply(self, request, text):
        self.push_to(self.shared(f"run-replies:{request['replyTo']}"), text)

    def tell_tenant(self, tenant, event):
        pods = [m for m in self.messages("inbox-registrations") if tenant in m.get("tenants", ())]
        for pod in pods:
            inbox = self.shared(f"tenant-events:{pod['instanceId']}")
            self.push_to(inbox, json.dumps({"tenant": tenant, "event": event}))
        return len(pods)

    def push_to(self, queue, data, priority=None, delay_ms=0, client=None):
        job, rank = f"{time.time_ns():020}-{uuid4()}"[:36], 5 - (priority or 0)
        ranked = "" if priority is None else f',"priority":{(rank := min(max(rank, 1), 10))}'
        envelope = f'{{"id":"{job}","name":"task","payload":{data},"attempts":0,'
        pipeline = self.redis.pipeline() if client is None else client
        pipeline.hset(f"{queue}data", job, f'{envelope}"createdAt":{now_ms()}{ranked}}}')
        if delay_ms:
            pipeline.zadd(f"{queue}delayed", {job: now_ms() + delay_ms})
        else:
            pipeline.zadd(f"{queue}pending", {job: rank * 10**13 + now_ms()})
        if client is None:
            pipeline.execute()

    def push_with_id(self, group, job, data):
        self.redis.hset(f"{self.queue(group)}data", job, f'{{"payload":{data}}}')
        self.redis.zadd(f"{self.queue(group)}pending", {job: 5 * 10**13 + now_ms()})

    def flood(self, group, tasks):
        pipeline = self.redis.pipeline()
        for data in tasks:
            self.push(group, data, client=pipeline)
        pipeline.execute()

    def result_count(self):
        return self.redis.zcard(self.results_key)

    def messages(self, queue):
        base = self.shared(queue)
        jobs = self.redis.zrange(f"{base}pending", 0, -1)
        envelopes = self.redis.hmget(f"{base}data", jobs) if jobs else []
        return [json.loads(envelope)["payload"] for envelope in envelopes if envelope]

    def beats(self):
        return lambda: self.messages("heartbeats")

    def descriptor(self, group, instance):
        key = f"{self.prefix}-worker-descriptor:{group}:{instance}"
        rows = (row for each in self.messages("inbox-registrations") for row in each["put"])
        return next((json.loads(row["value"]) for row in rows if row["key"] == key), None)

    def waiting(self, group):
        return self.redis.zcard(f"{self.queue(group)}pending")

    def active(self, group):
        return self.redis.hlen(f"{self.queue(group)}active")

    def stalls(self, group):
        records = self.redis.hvals(f"{self.queue(group)}metadata")
        return sum(json.loads(record).get("stalledCount", 0) for record in records)

    def failed_in(self, queue):
        keys = self.redis.keys(f"{queue}dead:*")
        return [tuple(self.redis.hmget(key, "data", "reason")) for key in keys]

    def expire_lease(self, group, job):
        if claim := self.redis.hget(key := f"{self.queue(group)}active", job):
            self.redis.hset(key, job, json.dumps(json.loads(claim) | {"acquiredAt": 1}))

    def allow_sweep(self, group):
        """Nothing holds a sweep back."""

    def orphan(self, group):
        self.redis.hset(f"{self.queue(group)}active", "1", '{"workerId":"n","acquiredAt":1}')

    def break_queue(self, group):
        self.redis.set(f"{self.queue(group)}pending", "not a sorted set")

    @property
    def results_key(self):
        return f"{self._root}results::pending"


BUSES = {"bullmq": BullBus, "adonis-queue": AdonisBus}
