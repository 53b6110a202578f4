"""The fields that the operator keeps of each Kubernetes object.

Tenants can make Pods and Secrets that carry our label. Nothing large is kept of those, so that a
tenant cannot fill the operator's memory.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from hashlib import sha256
from sys import intern
from typing import Any, NamedTuple, Self

import msgspec

from durable_operator.api.base import GROUP, MANAGED_LABEL, POOL_LABEL, ROTATE_ANNOTATION
from durable_operator.api.broker import BrokerSpec
from durable_operator.api.pool import Credentials, PoolSpec
from durable_operator.api.rollout import CANDIDATE_LABEL, REQUEST_ANNOTATION, START_ANNOTATION
from durable_operator.model.diagnosis import last_termination, problem_of_pod
from durable_operator.model.parsing import check_key_part, parse
from durable_operator.model.problems import Problem, find_condition
from durable_operator.model.revisions import release_text, revision_of_text

Json = dict[str, Any]

MANAGER = "durable-operator"
ACCESS_ANNOTATION = f"{GROUP}/access"
TEMPLATE_ANNOTATION = f"{GROUP}/template"
RELEASE_ANNOTATION = f"{GROUP}/release"
PREVIOUS_RELEASE_ANNOTATION = f"{GROUP}/previous-release"
# On a pool's Deployment: the revision that is rolled back. A restore drops the pool's status.
ROLLED_BACK_LABEL = f"{GROUP}/rolled-back"
# On a candidate's Deployment: a digest of the restarts that the pool's own Deployment has had.
RESTARTS_LABEL = f"{GROUP}/restarts"
# On an engine's Secret: the database that the operator chose, signed. A restore drops the status.
DATABASE_LABEL = f"{GROUP}/database"
DELETION_COST_ANNOTATION = "controller.kubernetes.io/pod-deletion-cost"
# These ask the cluster autoscaler and Karpenter to leave a pod's node alone.
PROTECTING_ANNOTATIONS = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}

_CHILD_LABELS = (
    *(*MANAGED_LABEL, POOL_LABEL, CANDIDATE_LABEL),
    *(RESTARTS_LABEL, ROLLED_BACK_LABEL, DATABASE_LABEL),
)
_POD_ANNOTATIONS = (TEMPLATE_ANNOTATION, DELETION_COST_ANNOTATION, *PROTECTING_ANNOTATIONS)
_RESTORE_LABEL = "velero.io/restore-name"
_RELOADER_PREFIX = "STAKATER_"  # of the variables with which Reloader restarts pods
_MAX_ANNOTATION_CHARS = 32  # more than any value that the operator gives those annotations
_MAX_QUANTITY_CHARS = 32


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


@dataclass(frozen=True, slots=True, kw_only=True)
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
            key=Key.of(body),
            uid=metadata["uid"],
            generation=metadata.get("generation", 0),
            created=_time(metadata["creationTimestamp"]) or 0,
            deleted=_time(metadata.get("deletionTimestamp")),
            owner=owners[0] if owners else None,
            labels={label: present[label] for label in labels if label in present},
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


@dataclass(frozen=True, slots=True, kw_only=True)
class KubernetesNamespace:
    meta: Meta

    @classmethod
    def of(cls, body: Json) -> Self:
        return cls(meta=Meta.of(body, body["metadata"].get("labels", ())))

    @property
    def is_restored(self) -> bool:
        """Whether Velero has made it from a backup."""
        return _RESTORE_LABEL in self.meta.labels


@dataclass(frozen=True, slots=True, kw_only=True)
class Node:
    meta: Meta
    is_down: bool  # Kubernetes shows it as NotReady

    @classmethod
    def of(cls, body: Json) -> Self:
        ready = find_condition(body.get("status", {}), "Ready")
        return cls(meta=Meta.of(body, ()), is_down=ready.get("status") in ("False", "Unknown"))


@dataclass(frozen=True, kw_only=True)
class Pool:
    meta: Meta
    spec: PoolSpec
    rotate: str | None = None  # the value of its rotate annotation
    credentials: Credentials = field(default_factory=Credentials)
    status: Json = field(default_factory=dict, compare=False)
    rollout_request: str | None = None
    start_until: float = 0  # `doctor --start` has asked it to keep a pod until then
    is_restored: bool = False  # Velero has made it from a backup

    @classmethod
    def of(cls, body: Json) -> Self:
        """Raises InvalidField."""
        status = body.get("status", {})
        annotations = body["metadata"].get("annotations", {})
        start_until = None
        with suppress(ValueError, OverflowError):
            start_until = _time(annotations.get(START_ANNOTATION))
        spec = parse(PoolSpec, body["spec"], "spec")
        check_key_part("spec.partition", spec.partition or "")
        return cls(
            meta=Meta.of(body),
            spec=spec,
            rotate=annotations.get(ROTATE_ANNOTATION),
            credentials=parse(Credentials, status.get("credentials", {}), "status.credentials"),
            status=status,
            rollout_request=annotations.get(REQUEST_ANNOTATION, "")[:100] or None,
            start_until=start_until or 0,
            is_restored=_RESTORE_LABEL in body["metadata"].get("labels", ()),
        )

    @cached_property
    def revision(self) -> str:
        """Of the release in its spec."""
        return revision_of_text(release_text(self.spec))


@dataclass(frozen=True, slots=True, kw_only=True)
class DurableBroker:
    meta: Meta
    spec: BrokerSpec
    status: Json = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, body: Json) -> Self:
        """Raises InvalidField."""
        spec = parse(BrokerSpec, body["spec"], "spec")
        check_key_part("spec.prefix", spec.prefix)
        return cls(meta=Meta.of(body), spec=spec, status=body.get("status", {}))

    @property
    def name(self) -> str:
        return self.meta.key.name


@dataclass(frozen=True, slots=True, kw_only=True)
class Unreadable:
    """A pool or a broker that the API server has accepted, and the operator cannot parse."""

    meta: Meta
    problem: Problem
    status: Json = field(default_factory=dict, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Secret:
    meta: Meta
    digest: bytes = field(repr=False)

    @classmethod
    def of(cls, body: Json) -> Self:
        return cls(meta=Meta.of(body), digest=digest_of(body))


def digest_of(secret: Json) -> bytes:
    """Equal for two Secrets that hold the same data."""
    return sha256(msgspec.json.encode(secret.get("data", {}), order="sorted")).digest()


@dataclass(frozen=True, slots=True, kw_only=True)
class Deployment:
    meta: Meta
    replicas: int
    failure: str | None = None  # why its pods cannot be created
    edited: bool = False  # someone else has set fields of its spec, other than to restart it
    annotations: Mapping[str, str] = field(default_factory=dict)  # of its pod template
    applied_annotations: frozenset[str] = frozenset()  # those of them that the operator has set
    # The variables that Reloader has set, by container.
    reloader_variables: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    signed_release: str = ""
    signed_previous_release: str = ""
    failed_at: float | None = None  # when `failure` began

    @classmethod
    def of(cls, body: Json) -> Self:
        failure = find_condition(body.get("status", {}), "ReplicaFailure")
        managers = body["metadata"].get("managedFields", ())
        own_annotations = body["metadata"].get("annotations", {})
        template = body["spec"]["template"]
        return cls(
            meta=Meta.of(body),
            replicas=body["spec"]["replicas"],
            failure=failure.get("message") if failure.get("status") == "True" else None,
            edited=any(
                _is_more_than_restarts(each["fieldsV1"]["f:spec"])
                for each in managers
                if each["manager"] != MANAGER and "f:spec" in each.get("fieldsV1", {})
            ),
            annotations=template["metadata"].get("annotations", {}),
            applied_annotations=_applied_annotations(managers),
            reloader_variables={
                container["name"]: {
                    each["name"]: each["value"]
                    for each in container.get("env") or ()
                    if each["name"].startswith(_RELOADER_PREFIX) and "value" in each
                }
                for container in template["spec"]["containers"]
            },
            signed_release=own_annotations.get(RELEASE_ANNOTATION, ""),
            signed_previous_release=own_annotations.get(PREVIOUS_RELEASE_ANNOTATION, ""),
            failed_at=_time(failure.get("lastTransitionTime")),
        )

    @property
    def signed_access(self) -> str:
        return self.annotations.get(ACCESS_ANNOTATION, "")

    @property
    def rolled_back(self) -> str | None:
        return self.meta.labels.get(ROLLED_BACK_LABEL)


def _is_more_than_restarts(fields: Json) -> bool:
    """`fields` is a tree from managedFields, whose leaves are the fields that one manager set."""
    restarts = ("f:annotations", f'k:{{"name":"{_RELOADER_PREFIX}')
    return not fields or any(
        _is_more_than_restarts(inner)
        for name, inner in fields.items()
        if not name.startswith(restarts)
    )


def _applied_annotations(managers: Collection[Json]) -> frozenset[str]:
    ours = (m for m in managers if m["manager"] == MANAGER and m.get("operation") == "Apply")
    fields = next(ours, {})
    for part in ("fieldsV1", "f:spec", "f:template", "f:metadata", "f:annotations"):
        fields = fields.get(part, {})
    return frozenset(name.removeprefix("f:") for name in fields)


@dataclass(frozen=True, slots=True, kw_only=True)
class ContainerResources:
    """Quantities as Kubernetes writes them. One that is not set is empty."""

    memory_request: str = ""
    memory_limit: str = ""
    cpu_request: str = ""
    cpu_limit: str = ""

    @classmethod
    def of(cls, container: Json) -> Self:
        def quantity(part: str, resource: str) -> str:
            given = container.get("resources", {}).get(part, {}).get(resource, "")
            return intern(str(given)[:_MAX_QUANTITY_CHARS])

        return cls(
            memory_request=quantity("requests", "memory"),
            memory_limit=quantity("limits", "memory"),
            cpu_request=quantity("requests", "cpu"),
            cpu_limit=quantity("limits", "cpu"),
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Pod:
    meta: Meta
    annotations: Mapping[str, str] = field(default_factory=dict)
    signed_access: str = ""
    image: str = ""  # of the worker container
    resources: ContainerResources = field(default_factory=ContainerResources)  # likewise
    node: str = ""  # empty until it has been given one
    finished: bool = False
    ready: bool = False  # of the worker container, as the kubelet last said; its node may be dead
    running_since: float | None = None  # of the worker container
    died: float | None = None  # when the kubelet last saw the worker container end
    ran_out_of_memory: bool = False  # at that end
    is_backing_off: bool = False  # the kubelet is waiting before it starts that container again
    scheduled_at: float | None = None  # when it was given a node
    has_run: bool = False  # one of its containers has started, now or before
    has_restarted: bool = False  # one of its containers has ended and been started again
    crashed: tuple[str, ...] = ()  # the names of its first containers that have ended with an error
    problem: Problem | None = None

    @classmethod
    def of(cls, body: Json) -> Self:
        status = body.get("status", {})
        annotations = body["metadata"].get("annotations", {})
        wanted = body.get("spec", {}).get("containers", ())
        wanted_worker: Json = next((each for each in wanted if each["name"] == "worker"), {})
        containers = status.get("containerStatuses", ())
        worker: Json = next((each for each in containers if each["name"] == "worker"), {})
        waiting = worker.get("state", {}).get("waiting", {})
        scheduled = find_condition(status, "PodScheduled")
        has_node = scheduled.get("status") == "True"
        with_init = (*containers, *status.get("initContainerStatuses", ()))
        has_restarted = any(each.get("restartCount") or each.get("lastState") for each in with_init)
        return cls(
            meta=Meta.of(body),
            annotations={
                name: annotations[name][:_MAX_ANNOTATION_CHARS]
                for name in _POD_ANNOTATIONS
                if name in annotations
            },
            signed_access=annotations.get(ACCESS_ANNOTATION, ""),
            image=intern(wanted_worker.get("image", "")),
            resources=ContainerResources.of(wanted_worker),
            node=body.get("spec", {}).get("nodeName", ""),
            finished=status.get("phase") in ("Succeeded", "Failed"),
            ready=worker.get("ready", False),
            running_since=_time(worker.get("state", {}).get("running", {}).get("startedAt")),
            died=_time(last_termination(worker).get("finishedAt")),
            ran_out_of_memory=last_termination(worker).get("reason") == "OOMKilled",
            is_backing_off=waiting.get("reason") == "CrashLoopBackOff",
            scheduled_at=_time(scheduled.get("lastTransitionTime")) if has_node else None,
            has_run=has_restarted or any("waiting" not in c.get("state", {}) for c in with_init),
            has_restarted=has_restarted,
            crashed=tuple(c["name"] for c in with_init if last_termination(c).get("exitCode"))[:2],
            problem=problem_of_pod(body["metadata"]["name"], status),
        )

    @property
    def name(self) -> str:
        return self.meta.key.name

    @property
    def candidate(self) -> str | None:
        """The revision that the pod is trying, if it is a guarded rollout's candidate."""
        return self.meta.labels.get(CANDIDATE_LABEL)
