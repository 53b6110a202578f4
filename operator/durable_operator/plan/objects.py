"""The little that the operator keeps of each Kubernetes object."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Self

from durable_operator.api.base import GROUP, POOL_LABEL, ROTATE_ANNOTATION
from durable_operator.api.broker import BrokerSpec
from durable_operator.api.pool import Credentials, PoolSpec
from durable_operator.plan.diagnosis import death_of, trouble_of
from durable_operator.plan.problems import Problem

Json = dict[str, Any]

MANAGER = "durable-operator"
ACCESS_ANNOTATION = f"{GROUP}/access"
TEMPLATE_ANNOTATION = f"{GROUP}/template"
RESTART_ANNOTATION = "kubectl.kubernetes.io/restartedAt"


class Key(NamedTuple):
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
    owner: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, body: Json) -> "Meta":
        metadata = body["metadata"]
        owners = [
            each["uid"] for each in metadata.get("ownerReferences", ()) if each.get("controller")
        ]
        return cls(
            Key.of(body),
            metadata["uid"],
            metadata.get("generation", 0),
            _time(metadata["creationTimestamp"]) or 0,
            _time(metadata.get("deletionTimestamp")),
            owners[0] if owners else None,
            metadata.get("labels", {}),
        )

    @property
    def seniority(self) -> tuple[float, Key]:
        return self.created, self.key


@dataclass(frozen=True, slots=True)
class Namespace:
    meta: Meta

    @classmethod
    def of(cls, body: Json) -> Self:
        return cls(Meta.of(body))


@dataclass(frozen=True, slots=True)
class Pool:
    meta: Meta
    spec: PoolSpec
    rotate: str | None = None
    credentials: Credentials = field(default_factory=Credentials)
    status: Json = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, body: Json) -> Self:
        status = body.get("status", {})
        return cls(
            Meta.of(body),
            PoolSpec.model_validate(body["spec"]),
            body["metadata"].get("annotations", {}).get(ROTATE_ANNOTATION),
            Credentials.model_validate(status.get("credentials", {})),
            status,
        )


@dataclass(frozen=True, slots=True)
class Broker:
    meta: Meta
    spec: BrokerSpec
    status: Json = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, body: Json) -> Self:
        return cls(Meta.of(body), BrokerSpec.model_validate(body["spec"]), body.get("status", {}))

    @property
    def name(self) -> str:
        return self.meta.key.name


@dataclass(frozen=True, slots=True)
class Secret:
    meta: Meta
    data: Mapping[str, str] = field(repr=False)  # base64

    @classmethod
    def of(cls, body: Json) -> Self:
        return cls(Meta.of(body), body.get("data", {}))


@dataclass(frozen=True, slots=True)
class Deployment:
    meta: Meta
    replicas: int
    failure: str | None = None  # why its pods cannot be created
    edited: bool = False  # someone else has set fields of its spec
    restarted_at: str | None = None

    @classmethod
    def of(cls, body: Json) -> Self:
        conditions = body.get("status", {}).get("conditions", ())
        failures = [c for c in conditions if (c["type"], c["status"]) == ("ReplicaFailure", "True")]
        managers = body["metadata"].get("managedFields", ())
        return cls(
            Meta.of(body),
            body["spec"]["replicas"],
            failures[0].get("message") if failures else None,
            any(m["manager"] != MANAGER and "f:spec" in m.get("fieldsV1", {}) for m in managers),
            body["spec"]["template"]["metadata"].get("annotations", {}).get(RESTART_ANNOTATION),
        )


@dataclass(frozen=True, slots=True)
class Pod:
    meta: Meta
    annotations: Mapping[str, str] = field(default_factory=dict)
    finished: bool = False
    ready: bool = False
    running_since: float | None = None  # of the worker container
    died: float | None = None  # when the kubelet last saw the worker container end
    trouble: Problem | None = None

    @classmethod
    def of(cls, body: Json) -> Self:
        status = body.get("status", {})
        containers = status.get("containerStatuses", ())
        worker: Json = next((each for each in containers if each["name"] == "worker"), {})
        return cls(
            Meta.of(body),
            body["metadata"].get("annotations", {}),
            status.get("phase") in ("Succeeded", "Failed"),
            worker.get("ready", False),
            _time(worker.get("state", {}).get("running", {}).get("startedAt")),
            _time(death_of(worker).get("finishedAt")),
            trouble_of(body["metadata"]["name"], status),
        )

    @property
    def name(self) -> str:
        return self.meta.key.name

    @property
    def pool(self) -> Key:
        return Key(self.meta.key.namespace, self.meta.labels.get(POOL_LABEL, ""))
