"""Pools and brokers as the operator's pure code takes them."""

from durable_operator.brokers import plan as broker_plan
from durable_operator.brokers.connection import operator_endpoint
from durable_operator.brokers.status import Health
from durable_operator.model.identity import Installation
from durable_operator.model.objects import DurableBroker, KubernetesNamespace, Pool
from durable_operator.pools import admission

INSTALLATION = Installation(id="0a1b2c3d", key=b"k" * 32)


def body(name, namespace="", second=0, labels=None, **parts):
    metadata = {"name": name, "namespace": namespace, "uid": f"uid-{name}", "labels": labels or {}}
    return {"metadata": metadata | {"creationTimestamp": f"2026-01-01T00:00:{second:02}Z"}, **parts}


def broker(name="default", second=0, **spec):
    grant = {"name": "default", "allowFrom": ["shop"]}
    spec = {"redis": {"url": "redis://redis:6379"}, "namespaces": [grant]} | spec
    return DurableBroker.of(body(name, second=second, spec=spec))


def namespace(name, **labels):
    return KubernetesNamespace.of(body(name, labels=labels))


def pool(**spec):
    return Pool.of(body("pool", "shop", spec={"steps": ["a"], "worker": {"image": "i"}} | spec))


def plan_broker(on, server=None, namespaces=(), secrets=None, **snapshot):
    """`server` is the id that its server gives, if it gives one."""
    health = Health(server_ids=frozenset(filter(None, [server])), identified=bool(server))
    endpoint = operator_endpoint(on.spec, secrets or {})
    homes = {each.meta.key: each for each in namespaces}
    given = broker_plan.BrokerSnapshot(
        now=0,
        broker=on,
        endpoint=endpoint,
        health=health,
        namespaces=homes,
        secrets=secrets or {},
        **snapshot,
    )
    return broker_plan.plan(given, INSTALLATION)


def admit(spec, on=None, secrets=None):
    asking = pool(**spec)
    resolved = plan_broker(on or broker(), secrets=secrets).resolved
    return admission.admit(asking, resolved.bind(asking.spec.namespace, "shop"), INSTALLATION)


def as_restored(body):
    """An object as Velero creates it from a backup."""
    kept = ("name", "namespace", "labels", "annotations")
    metadata = {name: value for name, value in body["metadata"].items() if name in kept}
    metadata["labels"] = metadata.get("labels", {}) | {"velero.io/restore-name": "nightly"}
    return {name: each for name, each in body.items() if name != "status"} | {"metadata": metadata}
