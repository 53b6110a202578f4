"""Pods for the world's Deployments, and workers in them that obey the operator's directives.

An image's name says how it behaves: throws, missing (it cannot be pulled), old (it reads no
directives), limited (its code has a Limit), batches, large (in memory), or renames (it reads `lang`
where the others read `language`). Any other is good.
"""

import asyncio
import math
from dataclasses import replace
from itertools import count

from durable_operator.cluster.client import DEPLOYMENTS, PODS
from durable_operator.model.problems import timestamp
from durable_pools.wire.directives import Directives
from durable_pools.wire.limits import Limit, effective_limits
from durable_pools.wire.share import Share, worker_id
from durable_pools.wire.status import Counters, Feature, Heartbeat, Peaks, StartTimes
from tests.unit.controllers.world import now

NO_NODE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "GPU."}
_TICK = 0.5


class Worker:
    def __init__(self, world, name, template):
        self.world, self.name, self.template = world, name, template
        container = template["spec"]["containers"][0]
        env = {each["name"]: each.get("value") for each in container["env"]}
        self.image, self.steps = container["image"], env["DURABLE_STEPS"].split(",")
        self.steps += filter(None, env["DURABLE_WORKFLOWS"].split(","))
        self.is_candidate, self.slots = "DURABLE_CANDIDATE" in env, env.get("DURABLE_CONCURRENCY")
        self.has_node, self.started_ms, self.works_at = False, None, math.inf
        self.taken = dict.fromkeys(self.steps, 0)
        self.failed = dict.fromkeys(self.steps, 0)
        self.dropped_seen = 0  # the inputs that had a field which the directives say is dropped
        self.directives = Directives()
        self.is_isolating = False
        self.peaks = Peaks((900 if self.image == "large" else 200) * 2**20, 950, 400)
        self.rewrite = lambda heartbeat: heartbeat  # as a tenant could
        world.put_pod(name, template)

    def start(self, silent_seconds, can_pull):
        self.has_node, state = True, {"waiting": {"reason": "ImagePullBackOff", "message": "No."}}
        if can_pull:
            state = {"running": {"startedAt": timestamp(now())}}
            self.works_at = now() + silent_seconds
        self.container = {"name": "worker", "image": self.image, "ready": False, "state": state}
        self.world.put_pod(self.name, self.template, containerStatuses=[self.container])

    def work(self):
        self.works_at, self.started_ms = math.inf, round(now() * 1000)
        for step in self.steps:
            self.world.redis.heartbeats[self._key(step)] = lambda s=step: self.rewrite(
                self._beat(s)
            )
        ready = self.container | {"ready": True}
        self.world.put_pod(self.name, self.template, containerStatuses=[ready])

    def die_and_restart(self, reason="Error"):
        ended = {"containerID": "c", "exitCode": 137, "finishedAt": timestamp(now())}
        ended["reason"] = reason
        self.container |= {"lastState": {"terminated": ended}}
        self.work()

    def stop(self):
        self.world.delete(PODS, self.name)
        for step in self.steps:
            self.world.redis.heartbeats.pop(self._key(step), None)

    def room(self, step):
        key = f"bull:durable-tasks-{min(self.steps)}:pool:directives"
        if self.image != "old":
            self.directives = self.world.redis.directives.get(key, self.directives)
        if self.started_ms is None or step not in self.steps:
            return 0
        if not self.is_candidate or self.image == "old":
            return 10**9
        allowances = (self.directives.share or Share()).allowances
        own = allowances.get(worker_id(f"py-{self.name}", self.started_ms), {})
        return max(own.get(step, 0) - self.taken[step], 0)

    def _key(self, step):
        return f"durable-worker-heartbeat:{step}:py-{self.name}"

    def _beat(self, step):
        self.room(step)
        n = self.taken[step]
        counters = Counters(0, n, 0, 100 * n, 100 * n, (n,))
        if self.image != "old":
            counters = replace(counters, durations=(0, 0, 0, 0, n))
        if failed := self.failed[step]:
            counters = replace(counters, failed=failed, errors=(("KeyError", failed),))
        if self.dropped_seen:
            counters = replace(counters, dropped_fields=(("language", self.dropped_seen),))
        fields = ("lang" if self.image == "renames" else "language", "text")
        declared = {step: [Limit("api", concurrency=8)] if self.image == "limited" else []}
        return Heartbeat(
            round(now() * 1000),
            int(self.slots or 1),
            started_ms=self.started_ms,
            counters=counters,
            features=frozenset(() if self.image == "old" else Feature),
            limits=effective_limits([step], declared, self.directives.limits),
            image_steps=() if self.image == "old" else (*self.steps, f"only-in-{self.image}"),
            batch_size=32 if self.image == "batches" else 1,
            is_isolating=self.is_isolating,
            recorded_ms=round(now() * 1000) if failed and self.image != "old" else 0,
            input_fields=None if self.image == "old" else fields,
            start=None if self.image == "old" else StartTimes(300, 5000, 1200),
            peaks=None if self.image == "old" else self.peaks,
        )


class Workers:
    def __init__(self, world):
        self.world, self.all = world, []
        self.rates = {}  # jobs a second, by step. Only these steps' queues are served.
        self.is_provider_down = False  # every step then fails, on any release
        self.sends_language = False  # whether inputs have that field
        self.unpullable = {"missing"}
        self.rebuilt = {}  # the image that a new pod gets, by the name in its template
        self.nodes = 100  # each has room for one pod
        self.silent_seconds = 0  # for which a new container runs before it writes anything
        self.started = []  # the image of each pod, in order
        self.steps_by_image = {}
        self._numbers = count()

    def images(self):
        return sorted(each.image for each in self.all)

    async def begin(self):
        await self.world.begin()
        self.task = asyncio.create_task(self._run())

    async def _run(self):
        while True:
            await asyncio.sleep(_TICK)
            for worker in self.all:
                if not worker.has_node and sum(x.has_node for x in self.all) < self.nodes:
                    worker.image = self.rebuilt.get(worker.image, worker.image)
                    worker.start(self.silent_seconds, worker.image not in self.unpullable)
                    self.started.append(worker.image)
                elif not worker.has_node:
                    self.world.put_pod(worker.name, worker.template, conditions=[NO_NODE])
                if now() >= worker.works_at:
                    worker.work()
            self._follow_deployments()
            for step, rate in self.rates.items() if self.world.redis.is_up else ():
                self.world.send(step, round(rate * _TICK))
                self._serve(step)

    def _follow_deployments(self):
        kept = []
        for key, deployment in self.world.api.objects[DEPLOYMENTS].items():
            template, replicas = deployment["spec"]["template"], deployment["spec"]["replicas"]
            own = [each for each in self.all if each.template == template][:replicas]
            for _ in range(replicas - len(own)):
                own.append(Worker(self.world, f"{key.name}-{next(self._numbers)}", template))
            kept += own
        for worker in set(self.all).difference(kept):
            worker.stop()
        self.all = kept

    def _serve(self, step):
        waiting, queue = self.world.redis.waiting, f"bull:durable-tasks-{step}:"
        for worker in sorted(self.all, key=lambda each: not each.is_candidate):
            if jobs := min(worker.room(step), waiting[queue]):
                if self.sends_language and worker.directives.dropped_fields:
                    worker.dropped_seen += 1
                    if worker.image == "renames":
                        continue
                worker.failed[step] += jobs * (worker.image == "throws" or self.is_provider_down)
                waiting[queue] -= jobs
                worker.taken[step] += jobs
                self.steps_by_image[worker.image] = self.steps_by_image.get(worker.image, 0) + jobs
