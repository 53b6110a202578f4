"""A pool's Deployment. Any change to what this makes restarts every user's worker pods."""

import math

from durable_operator.api.base import MANAGED_LABEL, POOL_LABEL
from durable_operator.api.crds import POOL
from durable_operator.api.pool import WORKER_SETTINGS, PoolSpec, Resources
from durable_operator.model.identity import Access, Installation
from durable_operator.model.objects import (
    ACCESS_ANNOTATION,
    TEMPLATE_ANNOTATION,
    Json,
    Pool,
)
from durable_operator.model.parsing import InvalidField
from durable_operator.model.secrets import child_metadata, pool_secret_key
from durable_operator.pools.merge import merge
from durable_pools.queues.servers import QueueServer
from durable_pools.wire.names import pod_instance

_PORT = 8080
_TLS_FOLDER = "/var/run/durable-pools"
_DEFAULT_REQUESTS = {"cpu": "100m", "memory": "128Mi"}
# After the drain: 10 s for the app's lifespan to end, and 30 s to deliver the last results.
_AFTER_DRAIN_SECONDS = 45


def deployment(
    pool: Pool, access: Access, endpoint: QueueServer, installation: Installation
) -> Json:
    """Without `replicas`. Raises InvalidField if the pool's own parts cannot be used."""
    key = pool.meta.key
    selector = {POOL_LABEL: key.name}
    template = merge(_template(pool, access, endpoint), pool.spec.pod_template or {})
    if unknown := template.keys() - {"metadata", "spec"}:
        raise InvalidField(f"spec.podTemplate has only metadata and spec, not {min(unknown)}.")
    ours = {
        "labels": MANAGED_LABEL | selector,
        "annotations": {
            ACCESS_ANNOTATION: installation.sign(access, key.namespace),
            # The digest covers the URL. That reaches pods through a Secret, so a new address or
            # password would otherwise restart none of them.
            TEMPLATE_ANNOTATION: installation.derive(template, endpoint.url)[:16],
        },
    }
    rollout = pool.spec.rollout
    pace = {"maxSurge": rollout.max_surge, "maxUnavailable": rollout.max_unavailable}
    pace = {name: value for name, value in pace.items() if value is not None}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": child_metadata(key, POOL.kind, pool.meta, selector),
        "spec": {
            "selector": {"matchLabels": selector},
            "revisionHistoryLimit": 2,
            **({"strategy": {"type": "RollingUpdate", "rollingUpdate": pace}} if pace else {}),
            "template": merge(template, {"metadata": ours}),
        },
    }


def _template(pool: Pool, access: Access, endpoint: QueueServer) -> Json:
    worker = pool.spec.worker
    secret = pool_secret_key(pool.meta.key).name
    volumes: list[Json] = [{"name": "tmp", "emptyDir": {}}]
    mounts: list[Json] = [{"name": "tmp", "mountPath": "/tmp"}]
    if tls_files := endpoint.pem_files:
        # Kubernetes keeps a mounted Secret up to date, so a renewed certificate restarts nothing.
        items = [{"key": key, "path": key} for key in tls_files.values()]
        volumes.append({"name": "redis-ca", "secret": {"secretName": secret, "items": items}})
        mounts.append({"name": "redis-ca", "mountPath": _TLS_FOLDER, "readOnly": True})
    container = {
        "name": "worker",
        "image": worker.image,
        "command": ["durable-pools", "run"],
        "env": _environment(pool.spec, access, secret, endpoint),
        **({"envFrom": worker.env_from} if worker.env_from else {}),
        "ports": [{"name": "http", "containerPort": _PORT}],
        "resources": _resources(worker.resources),
        "readinessProbe": _probe("/readyz", periodSeconds=2),
        # It allows a minute of failures, since a restart makes every running step run again.
        "livenessProbe": _probe("/healthz", periodSeconds=10, failureThreshold=6),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": mounts,
    }
    return {
        "metadata": {
            "labels": {"app.kubernetes.io/name": "durable-worker"},
            "annotations": {
                "kubectl.kubernetes.io/default-container": "worker",
                "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "tmp",
            },
        },
        "spec": {
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,  # a Service named durable-http would set DURABLE_HTTP_PORT
            "terminationGracePeriodSeconds": math.ceil(access.drain_timeout) + _AFTER_DRAIN_SECONDS,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
            "volumes": volumes,
        },
    }


def _probe(path: str, **timing: int) -> Json:
    return {"httpGet": {"path": path, "port": "http"}, "timeoutSeconds": 5, **timing}


def _resources(given: Resources) -> Json:
    """A resource that has a limit gets no default request, which might be above that limit.

    Kubernetes then uses the limit as the request.
    """
    limits = given.limits or {}
    defaults = {name: value for name, value in _DEFAULT_REQUESTS.items() if name not in limits}
    parts = {"requests": defaults | (given.requests or {}), "limits": limits}
    return {part: {k: str(v) for k, v in each.items()} for part, each in parts.items() if each}


def _environment(spec: PoolSpec, access: Access, secret: str, endpoint: QueueServer) -> list[Json]:
    address = access.address
    worker = spec.worker
    adaptive = spec.adaptive.model_dump() if spec.adaptive else {}
    settings = {
        "app": worker.app,
        **{setting: f"{_TLS_FOLDER}/{key}" for setting, key in endpoint.pem_files.items()},
        **endpoint.other_settings,
        "transport": address.transport,
        "prefix": address.prefix,
        "namespace": address.namespace,
        "partition": address.partition,
        "key_prefix": address.key_prefix or None,
        "control_prefix": address.control_prefix or None,
        "steps": ",".join(access.steps),
        "workflows": ",".join(access.workflows),
        "capabilities": ",".join(sorted(spec.capabilities or ())) or None,
        "concurrency": spec.concurrency,
        **{f"adaptive_{name}": value for name, value in adaptive.items()},
        "max_in_flight_per_pod": spec.max_in_flight_per_pod,
        **{each.name: getattr(worker, each.name) for each in WORKER_SETTINGS},
        "http_port": _PORT,
    }
    ours: list[Json] = [
        {"name": "DURABLE_POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "DURABLE_INSTANCE_ID", "value": pod_instance("$(DURABLE_POD_NAME)")},
        {
            "name": f"DURABLE_{endpoint.url_setting.upper()}",
            "valueFrom": {"secretKeyRef": {"name": secret, "key": "url"}},
        },
        *(
            # Kubernetes would expand $(NAME) in a step's name.
            {"name": f"DURABLE_{name.upper()}", "value": str(value).replace("$", "$$")}
            for name, value in settings.items()
            if value is not None
        ),
    ]
    theirs = [variable.to_manifest() for variable in worker.env or ()]
    if clash := {each["name"] for each in ours} & {each["name"] for each in theirs}:
        raise InvalidField(
            f"spec.worker.env sets {min(clash)}, which the operator sets from the pool's own "
            "fields. Remove it."
        )
    return ours + theirs
