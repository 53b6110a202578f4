"""The manifest of a client pod, in which the plugin runs `durable-pools` as a pool would. Pure.

It is the pool's own pod template with no worker in it. So it has whatever a worker needs to reach
the store: the variables, the Secret, certificates, the service account, a mesh's sidecar, and the
labels that network policies select. It lacks what only steps need, such as a GPU or a volume claim.
"""

from typing import Any

from kubernetes.utils import parse_quantity

from durable_operator.api.base import API_VERSION, GROUP, MANAGED_LABEL
from durable_operator.api.crds import POOL

Json = dict[str, Any]

CLIENT_LABEL = f"{GROUP}/client"
CONTAINER = "worker"  # a variable's resourceFieldRef may name it

# A client gets the lower of these and the worker's own values. It has a limit only where the worker
# has one, since a namespace's quota may then require it.
_MOST = {"requests": {"cpu": "50m", "memory": "96Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}}
_CONTAINER_FIELDS = ("name", "image", "imagePullPolicy", "workingDir", "env", "envFrom")
_ONLY_FOR_WORKERS = ("resources", "resourceClaims", "topologySpreadConstraints", "readinessGates")
_CLAIMED_VOLUMES = {"persistentVolumeClaim", "ephemeral"}  # often, only one node can have these


def client_pod(pool: Json, template: Json, seconds: int) -> Json:
    """It ends by itself after `seconds`, and is deleted with its pool."""
    spec = {
        name: value for name, value in template["spec"].items() if name not in _ONLY_FOR_WORKERS
    }
    volumes = [each for each in spec.get("volumes", ()) if _CLAIMED_VOLUMES.isdisjoint(each)]
    worker = next(each for each in spec["containers"] if each["name"] == CONTAINER)
    client = {
        name: worker[name] for name in (*_CONTAINER_FIELDS, "securityContext") if name in worker
    }
    client |= {
        "command": ["python3", "-I", "-c", f"import time; time.sleep({seconds})"],
        "resources": _resources(worker.get("resources", {})),
        "volumeMounts": _mounts(worker, volumes),
    }
    # An init container that keeps running is a sidecar, such as a proxy. The others prepare steps.
    sidecars = [each for each in spec.get("initContainers", ()) if "restartPolicy" in each]
    affinity = spec.get("affinity", {})
    spec |= {
        "containers": [client],
        "initContainers": [each | {"volumeMounts": _mounts(each, volumes)} for each in sidecars],
        "volumes": volumes,
        "affinity": {name: affinity[name] for name in affinity.keys() & {"nodeAffinity"}},
        "restartPolicy": "Never",
        "activeDeadlineSeconds": seconds,
        "terminationGracePeriodSeconds": 1,
    }
    metadata = _metadata(pool["metadata"], template["metadata"])
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _metadata(pool: Json, template: Json) -> Json:
    """The operator sees only pods with its own label, so it never takes this one for a worker."""
    labels = {name: text for name, text in template["labels"].items() if name not in MANAGED_LABEL}
    annotations = template.get("annotations", {})
    owner = {"apiVersion": API_VERSION, "kind": POOL.kind, "name": pool["name"], "uid": pool["uid"]}
    return {
        "generateName": f"{pool['name']}-client-",
        "labels": labels | {CLIENT_LABEL: "true"},
        "annotations": {k: v for k, v in annotations.items() if not k.startswith(f"{GROUP}/")},
        "ownerReferences": [owner | {"controller": True}],
    }


def _mounts(container: Json, volumes: list[Json]) -> list[Json]:
    names = {each["name"] for each in volumes}
    return [each for each in container.get("volumeMounts", ()) if each["name"] in names]


def _resources(worker: Json) -> Json:
    limits = worker.get("limits", {})
    own = {"requests": limits | worker.get("requests", {}), "limits": limits}
    return {
        part: {
            name: min(most, own[part][name], key=parse_quantity)
            for name, most in _MOST[part].items()
            if name in own[part]
        }
        for part in _MOST
    }
