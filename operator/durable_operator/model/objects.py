"""The little that the operator keeps of each Kubernetes object.

Tenants can make Pods and Secrets that carry our label, so nothing bulky is kept of those.
"""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from typing import Any, NamedTuple, Self

from durable_operator.api.base import GROUP, MANAGED_LABEL, POOL_LABEL, ROTATE_ANNOTATION
from durable_operator.api.broker import BrokerSpec
from durable_operator.api.pool import Credentials, PoolSpec
from durable_operator.api.rollout import CANDIDATE_LABEL, REQUEST_ANNOTATION, START_ANNOTATION
from durable_operator.model.diagnosis import death_of, trouble_of
from durable_operator.model.parsing import check_key_part, parse
from durable_operator.model.problems import Problem, find

Json = dict[str, Any]

MANAGER = "durable-operator"
ACCESS_ANNOTATION = f"{GROUP}/access"
TEMPLATE_ANNOTATION = f"{GROUP}/template"
RELEASE_ANNOTATION = f"{GROUP}/release"
RESTART_ANNOTATION = "kubectl.kubernetes.io/restartedAt"
DELETION_COST_ANNOTATION = "controller.kubernetes.io/pod-deletion-cost"
# These ask the cluster autoscaler and Karpenter to leave a pod's node alone.
PROTECTING_ANNOTATIONS = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}

_CHILD_LABELS = (*MANAGED_LABEL, POOL_LABEL, CANDIDATE_LABEL)
_POD_ANNOTATIONS = (TEMPLATE_ANNOTATION, DELETION_COST_ANNOTATION, *PROTECTING_ANNOTATIONS)
_SHORT = 32  # characters, which is more than any value that we give those annotations


class Key(NamedTuple):
    """An object's name. The namespace is empty for a broker, which has none."""

    namespace: str
    name: str

    @classmethod
    def of(cls, body: Mapping[str, Any]) -> "Key":
        return cls(body["metadata"].get("namespace", ""), body["metadata"]["name"])

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}".lstrip("/")


def _time(text: str | None) -> float | None:
    return datetime.fromisoformat(text).timestamp() if text else None


@dataclass(frozen=True, slots=True)
class Meta:
    key: Key
    uid: str
    generation: int = 0
    created: float = 0
    deleted: float | None = None  # for a pod, the end of its grace period
    owner: str | None = None  # the uid of the object that controls it
    labels: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, body: Json, labels: Collection[str] = _CHILD_LABELS) -> "Meta":
        """Of the object's labels, only those named in `labels` are kept."""
        metadata = body["metadata"]
        owners = [
            each["uid"] for each in metadata.get("ownerReferences", ()) if each.get("controller")
        ]
        present = metadata.get("labels", {})
        return cls(
            Key.of(body),
            metadata["uid"],
            metadata.get("generation", 0),
            _time(metadata["creationTimestamp"]) or 0,
            _time(metadata.get("deletionTimestamp")),
            owners[0] if owners else None,
            {label: present[label] for label in labels if label in present},
        )

    @property
    def seniority(self) -> tuple[float, Key]:
        """Sorts the oldest object first."""
        return self.created, self.key

    @property
    def pool(self) -> Key | None:
        """The pool whose label the object carries."""
        name = self.labels.get(POOL_LABEL)
        return Key(self.key.namespace, name) if name else None


@dataclass(frozen=True, slots=True)
class Namespace:
    meta: Meta

    @classmethod
    def of(cls, body: Json) -> Self:
        return cls(Meta.of(body, body["metadata"].get("labels", ())))


@dataclass(frozen=True, slots=True)
class Pool:
    meta: Meta
    spec: PoolSpec
    rotate: str | None = None  # the value of its rotate annotation
    credentials: Credentials = field(default_factory=Credentials)
    status: Json = field(default_factory=dict, compare=False)
    rollout_request: str | None = None
    start_until: float = 0  # it keeps a pod until then, so that its image can be seen to work

    @classmethod
    def of(cls, body: Json) -> Self:
        """Raises InvalidField."""
        status, annotations = body.get("status", {}), body["metadata"].get("annotations", {})
        start_until = None
        with suppress(ValueError, OverflowError):
            start_until = _time(annotations.get(START_ANNOTATION))
        spec = parse(PoolSpec, body["spec"], "spec")
        check_key_part("spec.partition", spec.partition or "")
        return cls(
            Meta.of(body),
            spec,
            annotations.get(ROTATE_ANNOTATION),
            parse(Credentials, status.get("credentials", {}), "status.credentials"),
            status,
            annotations.get(REQUEST_ANNOTATION, "")[:100] or None,
            start_until or 0,
        )


@dataclass(frozen=True, slots=True)
class Broker:
    meta: Meta
    spec: BrokerSpec
    status: Json = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, body: Json) -> Self:
        """Raises InvalidField."""
        spec = parse(BrokerSpec, body["spec"], "spec")
        check_key_part("spec.prefix", spec.prefix)
        return cls(Meta.of(body), spec, body.get("status", {}))

    @property
    def name(self) -> str:
        return self.meta.key.name


@dataclass(frozen=True, slots=True)
class Unreadable:
    """A pool or a broker that the API server has accepted, and the operator cannot parse."""

    meta: Meta
    problem: Problem
    status: Json = field(default_factory=dict, compare=False)


@dataclass(frozen=True, slots=True)
class Secret:
    meta: Meta
    digest: bytes = field(repr=False)

    @classmethod
    def of(cls, body: Json) -> Self:
        return cls(Meta.of(body), digest_of(body))


def digest_of(secret: Json) -> bytes:
    """Equal for two Secrets that hold the same data."""
    return sha256(json.dumps(secret.get("data", {}), sort_keys=True).encode()).digest()


@dataclass(frozen=True, slots=True)
class Deployment:
    meta: Meta
    replicas: int
    failure: str | None = None  # why its pods cannot be created
    edited: bool = False  # someone else has set fields of its spec
    restarted_at: str | None = None  # from `kubectl rollout restart`
    signed_access: str = ""  # that of its pod template
    signed_release: str = ""
    failed_at: float | None = None  # when `failure` began

    @classmethod
    def of(cls, body: Json) -> Self:
        failure = find(body.get("status", {}), "ReplicaFailure")
        managers = body["metadata"].get("managedFields", ())
        annotations = body["spec"]["template"]["metadata"].get("annotations", {})
        return cls(
            Meta.of(body),
            body["spec"]["replicas"],
            failure.get("message") if failure.get("status") == "True" else None,
            any(m["manager"] != MANAGER and "f:spec" in m.get("fieldsV1", {}) for m in managers),
            annotations.get(RESTART_ANNOTATION),
            annotations.get(ACCESS_ANNOTATION, ""),
            body["metadata"].get("annotations", {}).get(RELEASE_ANNOTATION, ""),
            _time(failure.get("lastTransitionTime")),
        )


@dataclass(frozen=True, slots=True)
class Pod:
    meta: Meta
    annotations: Mapping[str, str] = field(default_factory=dict)
    signed_access: str = ""
    finished: bool = False
    ready: bool = False  # the kubelet's last word on the worker container, even if it is now dead
    running_since: float | None = None  # of the worker container
    died: float | None = None  # when the kubelet last saw the worker container end
    unstarted_since: float | None = None  # it has had a node since then, and no container has run
    trouble: Problem | None = None

    @classmethod
    def of(cls, body: Json) -> Self:
        status, annotations = body.get("status", {}), body["metadata"].get("annotations", {})
        containers = status.get("containerStatuses", ())
        worker: Json = next((each for each in containers if each["name"] == "worker"), {})
        scheduled = find(status, "PodScheduled")
        unstarted = scheduled.get("status") == "True" and all(
            "waiting" in each.get("state", {}) and not each.get("lastState")
            for each in (*containers, *status.get("initContainerStatuses", ()))
        )
        return cls(
            Meta.of(body),
            {name: annotations[name][:_SHORT] for name in _POD_ANNOTATIONS if name in annotations},
            annotations.get(ACCESS_ANNOTATION, ""),
            status.get("phase") in ("Succeeded", "Failed"),
            worker.get("ready", False),
            _time(worker.get("state", {}).get("running", {}).get("startedAt")),
            _time(death_of(worker).get("finishedAt")),
            _time(scheduled.get("lastTransitionTime")) if unstarted else None,
            trouble_of(body["metadata"]["name"], status),
        )

    @property
    def name(self) -> str:
        return self.meta.key.name

    @property
    def candidate(self) -> str | None:
        """The revision that the pod is trying, if it is a guarded rollout's candidate."""
        return self.meta.labels.get(CANDIDATE_LABEL)
