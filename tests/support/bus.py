"""The engine's side of a transport's queues, written apart from the code under test."""

import json
import time
from functools import cache
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import msgpack

from tests.support.waiting import until


def now_ms():
    return int(time.time() * 1000)


class Bus:
    def __init__(self, client, prefix="durable"):
        self.redis = client
        self.prefix = prefix
        self._runs = count()
        self._floods = count(10**6)

    def dispatch(self, name, value=None, *, token=None, priority=None, delay_ms=0, **fields):
        """Queue a step, and return its run id."""
        run_id = fields.pop("runId", None) or f"run-{next(self._runs)}"
        seq = fields.pop("seq", 0)
        token = token or name.replace(":", "-")
        task = {"runId": run_id, "seq": seq, "name": name, "stepId": f"{run_id}:{seq}"}
        task |= {"group": token, "input": value, "attempt": 1, **fields}
        self.push(token, json.dumps(task), priority, delay_ms)
        return run_id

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

    def heartbeats(self, token="*"):
        keys = self.redis.keys(f"{self.prefix}-worker-heartbeat:{token}:*")
        return [json.loads(value) for value in self.redis.mget(keys) if value] if keys else []

    def cancel(self, run_id):
        message = {"kind": "cancel", "runId": run_id, "from": "engine"}
        return self.redis.publish(f"{self.prefix}-control", json.dumps(message))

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

    def queue(self, token):
        return f"bull:{self.prefix}-tasks-{token}:"

    def push(self, token, data, priority=None, delay_ms=0, client=None):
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
        queue = self.queue(token)
        arguments = msgpack.packb([queue, "", "task", now_ms()]), data, msgpack.packb(options)
        self.redis.register_script(_bull_script(script))(
            [queue + key for key in keys.split()], arguments, client
        )

    def flood(self, token, tasks):
        """Queue many jobs, which all come into view at the same moment."""
        queue, pipeline = self.queue(token), self.redis.pipeline(transaction=False)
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
        base = f"bull:{self.prefix}-{queue}:"
        pipeline = self.redis.pipeline(transaction=False)
        for job in reversed(self.redis.lrange(f"{base}wait", 0, -1)):
            pipeline.hget(base + job, "data")
        return [json.loads(data) for data in pipeline.execute()]

    def beats(self):
        return self.subscribe("heartbeat")

    def waiting(self, token):
        queue = self.queue(token)
        return self.redis.llen(f"{queue}wait") + self.redis.zcard(f"{queue}prioritized")

    def active(self, token):
        return self.redis.llen(f"{self.queue(token)}active")

    def stalls(self, token):
        queue = self.queue(token)
        jobs = [
            *self.redis.lrange(f"{queue}wait", 0, -1),
            *self.redis.lrange(f"{queue}active", 0, -1),
        ]
        return sum(int(self.redis.hget(queue + job, "stc") or 0) for job in jobs)

    def failed(self, token):
        """The data and the reason of each job that was kept as failed."""
        queue = self.queue(token)
        jobs = self.redis.zrange(f"{queue}failed", 0, -1)
        return [tuple(self.redis.hmget(queue + job, "data", "failedReason")) for job in jobs]

    def expire_lease(self, token, job):
        self.redis.delete(f"{self.queue(token)}{job}:lock")

    def allow_sweep(self, token):
        """Let the next sweep go ahead, however recent the last."""
        self.redis.delete(f"{self.queue(token)}stalled-check")

    def break_queue(self, token):
        self.redis.set(f"{self.queue(token)}wait", "not a list")

    @property
    def results_key(self):
        return f"bull:{self.prefix}-results:wait"


@cache
def _bull_script(name):
    return (Path(find_spec("bullmq").origin).parent / "commands" / f"{name}.lua").read_text()


BUSES = {"bullmq": BullBus}
