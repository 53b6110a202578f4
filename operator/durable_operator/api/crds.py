"""The CustomResourceDefinitions, generated from the models."""

from dataclasses import dataclass
from typing import Any

from durable_operator.api.base import GROUP, VERSION, Model, rule
from durable_operator.api.broker import BrokerSpec, BrokerStatus
from durable_operator.api.pool import PoolSpec, PoolStatus

Json = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ResourceDefinition:
    kind: str
    short_name: str
    scope: str
    description: str
    spec: type[Model]
    status: type[Model]
    columns: tuple[Json, ...]

    @property
    def plural(self) -> str:
        return f"{self.kind.lower()}s"

    def schema(self) -> Json:
        # With this default, kstatus tools such as Helm's --wait see that a new object is not ready.
        status = {"default": {"observedGeneration": -1}, "description": "Written by the operator."}
        return {
            "type": "object",
            "description": self.description,
            "required": ["spec"],
            "x-kubernetes-validations": [
                rule(
                    "self.metadata.name.size() <= 63",
                    "metadata.name may have at most 63 characters, because it is used as a label",
                )
            ],
            "properties": {
                "apiVersion": {"type": "string"},
                "kind": {"type": "string"},
                "metadata": {"type": "object"},
                "spec": _schema_of(self.spec) | {"description": "What is wanted."},
                "status": _schema_of(self.status) | status,
            },
        }

    def manifest(self) -> Json:
        version = {
            "name": VERSION,
            "served": True,
            "storage": True,
            "subresources": {"status": {}},
            "additionalPrinterColumns": list(self.columns),
            "schema": {"openAPIV3Schema": self.schema()},
        }
        names = {
            "kind": self.kind,
            "plural": self.plural,
            "singular": self.kind.lower(),
            "shortNames": [self.short_name],
            "categories": ["durable"],
        }
        return {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {
                "name": f"{self.plural}.{GROUP}",
                "annotations": {"helm.sh/resource-policy": "keep"},
            },
            "spec": {"group": GROUP, "scope": self.scope, "names": names, "versions": [version]},
        }


def _schema_of(model: type[Model]) -> Json:
    """Kubernetes wants a structural schema: no references, and no null alternatives."""
    root = model.model_json_schema()

    def convert(node: Json) -> Json:
        node = dict(node)
        if "anyOf" in node:
            (chosen,) = (option for option in node.pop("anyOf") if option != {"type": "null"})
            return convert(chosen | node)
        if "$ref" in node:
            return convert(root["$defs"][node.pop("$ref").rpartition("/")[2]] | node)
        if "const" in node:
            node["enum"] = [node.pop("const")]
        if isinstance(node.get("default"), dict):
            node["default"] = {k: v for k, v in node["default"].items() if v is not None}
        if "description" in node:
            node["description"] = " ".join(node["description"].split())
        if "properties" in node:
            node["properties"] = {name: convert(each) for name, each in node["properties"].items()}
        if "items" in node:
            node["items"] = convert(node["items"])
        return {k: v for k, v in node.items() if k not in ("title", "$defs") and v is not None}

    return convert(root)


def _column(name: str, path: str, kind: str = "string", wide: bool = False) -> Json:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


_AGE = _column("Age", ".metadata.creationTimestamp", "date")

POOL = ResourceDefinition(
    kind="DurableWorkerPool",
    short_name="dwp",
    scope="Namespaced",
    description="Python workers for some of an engine's steps, scaled from zero by the work that "
    "is waiting.",
    spec=PoolSpec,
    status=PoolStatus,
    columns=(
        _column("Ready", ".status.ready"),
        _column("Waiting", ".status.waiting", "integer"),
        _column("Oldest", ".status.oldest"),
        _column("Active", ".status.active", "integer"),
        _column("Reason", ".status.reason"),
        _column("Draining", ".status.drainingReplicas", "integer", wide=True),
        _column("Wait", ".status.observedWait", wide=True),
        _column("Why", ".status.scalingReason", wide=True),
        _AGE,
    ),
)
BROKER = ResourceDefinition(
    kind="DurableBroker",
    short_name="dbr",
    scope="Cluster",
    description="A server that holds engines' queues, and who may run workers for which "
    "namespaces.",
    spec=BrokerSpec,
    status=BrokerStatus,
    columns=(
        _column("Ready", '.status.conditions[?(@.type=="Ready")].status'),
        _column("Transport", ".spec.transport"),
        _column("Version", ".status.version"),
        _column("Reason", '.status.conditions[?(@.type=="Ready")].reason'),
        _column("Safety", '.status.conditions[?(@.type=="Safe")].reason'),
        _AGE,
    ),
)
