"""Runs the operator's real plans, and carries them out as its controllers and its store would."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import cache

from durable_operator.model.objects import Deployment, Pool
from durable_operator.pools import release
from durable_operator.pools.admission import admit
from durable_operator.pools.observation import Observation
from durable_operator.pools.plan import plan
from durable_operator.pools.release import ReleaseHistory
from durable_operator.pools.rollout import probation
from durable_operator.pools.rollout.candidate import Candidate, candidate_for
from durable_operator.pools.snapshot import PoolSnapshot, PoolState
from durable_operator.pools.stages.observe import first_watch
from durable_pools.queues.errors import BrokerError
from durable_pools.queues.memory.backend import MemoryBackend
from durable_pools.queues.options import LeaseOptions
from durable_pools.wire.status import MAX_HEARTBEAT_BYTES, read_heartbeat
from tests.simulation.loop import EPOCH
from tests.simulation.monitor import TARGET_WAIT
from tests.simulation.network import Link
from tests.support.objects import INSTALLATION, body, broker, plan_broker

IDLE_TIMEOUT = 2


@cache
def _binding():
    return plan_broker(broker()).resolved.bind("default", "shop")


class Operator:
    def __init__(self, fleet):
        self._fleet, self._cluster = fleet, fleet.cluster
        self._link = Link(fleet)
        self._backend = MemoryBackend(fleet.store, fleet.layout, self._link)
        self._state = PoolState.from_status({}, EPOCH)
        self._watch = self._guard = self._admitted = self._admitted_from = None
        self._releases = None  # of the pool's Deployment, once it has one
        self.status = {}
        self.why = ""
        self.apply("v1")

    @property
    def rollout(self):
        return self.status.get("rollout", {})

    def apply(self, image):
        scenario = self._fleet.scenario
        spec = {"steps": [step.name for step in scenario.steps], "worker": {"image": image}}
        spec["concurrency"] = scenario.concurrency
        spec |= {"maxInFlightPerPod": scenario.pod_cap} if scenario.pod_cap else {}
        spec["worker"] |= {} if scenario.max_stalls is None else {"maxStalls": scenario.max_stalls}
        spec["scaling"] = {
            "minReplicas": scenario.min_replicas,
            "maxReplicas": scenario.max_replicas,
            "targetWait": f"{TARGET_WAIT}s",
            "idleTimeout": f"{IDLE_TIMEOUT}s",
        }
        spec["rollout"] = {"retryOnStable": scenario.retry_on_stable} | scenario.rollout
        spec["rollout"] |= {} if scenario.is_guarded else {"strategy": "Rolling"}
        self._pool = Pool.of(body("pool", "shop", spec=spec))
        self._asked = admit(self._pool, _binding(), INSTALLATION)
        self.revision = release.revision(self._pool.spec)
        self._admit()

    @property
    def settings(self):
        return self._pool.spec.rollout

    def change_leader(self):
        """The next one knows only what Kubernetes holds."""
        self._fleet.note("a new leader")
        self._state = PoolState.from_status(self.status, EPOCH + self._fleet.loop.now)

    def _admit(self):
        rollout, stable = self._state.rollout, None
        if self._releases and self._asked.is_guarded and not rollout.has_promoted(self.revision):
            set_aside = probation.set_aside(rollout, self._state.served)
            stable = self._releases.stable(rollout.rolled_back, set_aside)
        if self._admitted_from != (self.revision, stable):
            self._admitted_from = self.revision, stable
            self._guard = stable and candidate_for(
                self._pool, self._asked, stable, _binding(), INSTALLATION
            )
            self._admitted = self._guard.stable if self._guard else self._asked

    async def run(self):
        while True:
            observation = None
            with suppress(BrokerError):
                watch = (
                    first_watch(self._snapshot(None), self._admitted.access)
                    if self._watch is None
                    else self._watch
                )
                observation = await self._read(watch)
            planned = plan(self._snapshot(observation))
            self._write_to_kubernetes(planned)
            with suppress(BrokerError):
                await self._write_to_store(planned)
            await asyncio.sleep(1)

    def _snapshot(self, observation):
        cluster, guard, meta = self._cluster, self._guard, self._pool.meta
        if isinstance(guard, Candidate) and cluster.candidate_template:
            guard = replace(
                guard, deployment=Deployment(meta=meta, replicas=cluster.candidate_replicas)
            )
        return PoolSnapshot(
            now=EPOCH + self._fleet.loop.now,
            pool=replace(self._pool, status=self.status),
            admission=self._admitted,
            state=self._state,
            deployment=Deployment(meta=meta, replicas=cluster.replicas),
            pods=[pod.as_object() for pod in cluster.pods],
            observation=observation,
            guard=guard,
        )

    async def _read(self, watch):
        observer = self._backend.observer()
        queues = await observer.read(watch.queries)
        keys = [*watch.heartbeat_keys, *watch.starting_keys]
        values = dict(zip(keys, await observer.values(keys, MAX_HEARTBEAT_BYTES), strict=True))
        limits = await observer.read_limits(watch.limits) if watch.limits else []
        return Observation(
            at=EPOCH + self._fleet.loop.now,
            queues={query.queue: each for query, each in zip(watch.queries, queues, strict=True)},
            heartbeats={x: read_heartbeat(values[x]) for x in watch.heartbeat_keys if values[x]},
            starting=frozenset(key for key in watch.starting_keys if values[key]),
            asked=frozenset(watch.heartbeat_keys),
            limits={q.limit.name: each for q, each in zip(watch.limits, limits, strict=True)},
        )

    def _write_to_kubernetes(self, planned):
        cluster = self._cluster
        before = self.rollout
        self._state, self._watch, self.status = planned.state, planned.watch, planned.status
        self.why = planned.status.get("scalingReason", "")
        if planned.replicas != cluster.replicas:
            self._fleet.note(f"scaled to {planned.replicas}", self.why)
        if any(self.rollout.get(part) != before.get(part) for part in ("phase", "reason")):
            self._fleet.note("rollout", self.rollout["phase"], self.rollout["message"])
        for pod in cluster.pods:
            if pod.name in planned.annotations:
                pod.annotate(planned.annotations[pod.name])
        cluster.template = self._admitted.deployment["spec"]["template"]
        cluster.replicas = planned.replicas
        cluster.candidate_template = planned.candidate and planned.candidate["spec"]["template"]
        cluster.candidate_replicas = planned.candidate_replicas
        self._releases = (self._releases or ReleaseHistory()).after(self._admitted.release)
        self._admit()

    async def _write_to_store(self, planned):
        document = planned.direction.directives.to_wire()
        store = self._fleet.store
        await self._link(
            lambda: [store.put(key, document, 10**6) for key in planned.direction.keys]
        )
        if dead := planned.dead:
            options = LeaseOptions(
                instance="operator",
                lease=3,
                max_stalls=dead.max_stalls,
                max_bytes=0,
                limit_scope=dead.limit_scope,
            )
            queue = self._backend.queue(dead.queues, options)
            for holder in sorted(dead.holders):
                await queue.requeue_jobs_of(holder, dead.remark_on(holder))
