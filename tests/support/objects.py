"""Pools and brokers as the operator's pure code takes them."""

from durable_operator.plan import grants
from durable_operator.plan.admission import Admissions, Site
from durable_operator.plan.connection import operator_endpoint
from durable_operator.plan.identity import Installation
from durable_operator.plan.objects import Broker, Namespace, Pool

INSTALLATION = Installation("0a1b2c3d", b"k" * 32)


def body(name, namespace="", second=0, labels=None, **parts):
    metadata = {"name": name, "namespace": namespace, "uid": f"uid-{name}", "labels": labels or {}}
    return {"metadata": metadata | {"creationTimestamp": f"2026-01-01T00:00:{second:02}Z"}, **parts}


def broker(name="default", second=0, **spec):
    grant = {"name": "default", "allowFrom": ["shop"]}
    spec = {"redis": {"url": "redis://redis:6379"}, "namespaces": [grant]} | spec
    return Broker.of(body(name, second=second, spec=spec))


def namespace(name, **labels):
    return Namespace.of(body(name, labels=labels))


def admit(spec, on=None):
    on = on or broker()
    pool = Pool.of(body("pool", "shop", spec={"steps": ["a"], "worker": {"image": "i"}} | spec))
    site = Site(on, operator_endpoint(on.spec, {}), grants.resolve([on], [], {})[on.name])
    return Admissions(INSTALLATION).admit([pool], {on.name: site}, {})[pool.meta.key]
