"""Kubernetes: the pods of the pool's Deployments, their nodes, and the kubelet."""

import math
from contextvars import Context
from itertools import count

from durable_operator.api.rollout import CANDIDATE_LABEL
from durable_operator.model import objects
from durable_operator.model.objects import DELETION_COST_ANNOTATION
from durable_operator.model.problems import timestamp
from tests.simulation.container import Container
from tests.simulation.loop import EPOCH

_BACK_OFFS = (0.3, 10, 20, 40)  # before each restart of a container
_EVICTION_SECONDS = 30  # after which the pod of a lost node is removed
_AFTER_DRAIN_SECONDS = 45
_NO_TEMPLATE = {"metadata": {"labels": {}, "annotations": {}}}


class Pod:
    def __init__(self, fleet, name, template):
        self._fleet, self._loop = fleet, fleet.loop
        self.name, self.template = name, template
        self.candidate = template["metadata"]["labels"].get(CANDIDATE_LABEL)
        self.skew = fleet.draw.choice(fleet.scenario.skews)
        self.annotations = {}
        self.container = None
        self.is_deleted = self.is_lost = False
        self._metadata = {"name": name, "namespace": "shop", "uid": name}
        self._metadata["creationTimestamp"] = timestamp(EPOCH + self._loop.now)
        self._status = {"name": "worker", "state": {"waiting": {}}, "restartCount": 0}
        self._as_object = None
        self._after(fleet.draw.uniform(0.2, 1.5), self._start_container)

    @property
    def image(self):
        return self.template["spec"]["containers"][0]["image"]

    @property
    def is_ready(self):
        return self._status.get("ready", False)

    @property
    def is_restarting(self):
        return self.container is None and self._status["restartCount"] > 0

    @property
    def is_spare(self):
        """It is on its way, or it has nothing to do. For 25 s, a lost pod looks like that too."""
        if self.container is None:
            return not self.is_restarting
        return not (self.is_deleted or self.container.calls())

    def as_object(self):
        """As the operator's cache has it."""
        if self._as_object is None:
            ours = self.template["metadata"]
            annotations = {k: v for k, v in (ours["annotations"] | self.annotations).items() if v}
            metadata = self._metadata | {"labels": ours["labels"], "annotations": annotations}
            status = {"containerStatuses": [self._status]}
            self._as_object = objects.Pod.of({"metadata": metadata, "status": status})
        return self._as_object

    def annotate(self, annotations):
        self.annotations |= annotations
        self._as_object = None

    def probe(self):
        if self.container and not self.is_ready and self.container.is_serving:
            self._set_status(ready=True)

    def delete(self):
        self._fleet.note("deleted", self.name)
        self.is_deleted = True
        self._metadata["deletionTimestamp"] = timestamp(EPOCH + self._loop.now)
        self._as_object = None
        if self.container:
            self.container.terminate()
            self._after(self._fleet.scenario.drain_timeout + _AFTER_DRAIN_SECONDS, self._remove)
        elif not self.is_lost:
            self._remove()

    def lose_node(self):
        """Its status stays as it was, since nothing is left to report a change."""
        self.container.die()
        self.container, self.is_lost = None, True
        self._after(_EVICTION_SECONDS if self._fleet.scenario.has_operator else 2, self._remove)

    def container_killed(self, *, is_oom=False):
        self.container.die(is_oom=is_oom)
        self.container = None
        if self.is_deleted:
            self._after(2, self._remove)
        ended = {"containerID": "c", "exitCode": 137, "finishedAt": self._node_time()}
        ended["reason"] = "OOMKilled" if is_oom else "Error"
        restarts = self._status["restartCount"]
        state = {"waiting": {"reason": "CrashLoopBackOff"}}
        self._set_status(
            ready=False, state=state, lastState={"terminated": ended}, restartCount=restarts + 1
        )
        self._after(_BACK_OFFS[min(restarts, len(_BACK_OFFS) - 1)], self._start_container)

    def container_exited(self):
        if not self.is_deleted:
            self._fleet.fail("exited", f"the supervisor of {self.name} has ended by itself")
        self.container = None
        self._remove()

    def _start_container(self):
        if not self.is_deleted:
            self._fleet.note("started", self.name)
            self._set_status(state={"running": {"startedAt": self._node_time()}})
            self.container = Container(self._fleet, self)

    def _remove(self):
        if self.container:
            self.container.die()
            self.container = None
        if self in self._fleet.cluster.pods:
            self._fleet.cluster.pods.remove(self)

    def _set_status(self, **fields):
        self._status |= fields
        self._as_object = None

    def _node_time(self):
        return timestamp(math.floor(EPOCH + self._loop.now + self.skew))

    def _after(self, seconds, action):
        def act():
            if not self._fleet.is_over:
                action()

        self._loop.call_later(seconds, act, context=Context())


class Cluster:
    def __init__(self, fleet):
        self._fleet = fleet
        self.pods = []
        self.template, self.replicas = _NO_TEMPLATE, fleet.scenario.min_replicas
        self.candidate_template, self.candidate_replicas = None, 0
        self._numbers = count()

    def containers(self):
        return [pod.container for pod in self.pods if pod.container]

    def reconcile(self):
        for pod in self.pods:
            pod.probe()
        staying = [pod for pod in self.pods if not pod.is_deleted]
        own = self._scale(staying, self.template, self.replicas)
        tried = self._scale(staying, self.candidate_template, self.candidate_replicas)
        # In a rolling update, an old pod goes for each new one that is ready.
        others = [pod for pod in staying if pod not in own + tried and not pod.is_deleted]
        old = [pod for pod in others if not pod.candidate]
        kept = old[: self.replicas - sum(pod.is_ready for pod in own)]
        for pod in others:
            if pod not in kept:
                pod.delete()

    def _scale(self, staying, template, replicas):
        pods = [pod for pod in staying if pod.template == template]
        while len(pods) < replicas:
            pods.append(Pod(self._fleet, f"pod{next(self._numbers)}", template))
            self.pods.append(pods[-1])
        pods.sort(
            key=lambda pod: (not pod.is_ready, bool(pod.annotations.get(DELETION_COST_ANNOTATION)))
        )
        for pod in pods[replicas:]:
            pod.delete()
        return pods[:replicas]
