"""`kubectl durable connect`."""

import json
from collections.abc import Collection
from dataclasses import replace

from durable_operator.brokers.grants import SELF_SERVICE_SECRET
from durable_operator.plugin import kubectl
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import Form, Kubectl, grant_in

_VARIABLES = {
    "host": "DURABLE_REDIS_HOST",
    "port": "DURABLE_REDIS_PORT",
    "sentinels": "DURABLE_REDIS_SENTINELS",
    "masterName": "DURABLE_REDIS_MASTER_NAME",
    "username": "DURABLE_REDIS_USERNAME",
    "password": "DURABLE_REDIS_PASSWORD",
    "db": "DURABLE_REDIS_DB",
    "ca.crt": "DURABLE_REDIS_CA",
    "tls.crt": "DURABLE_REDIS_CERT",
    "tls.key": "DURABLE_REDIS_KEY",
    "prefix": "DURABLE_PREFIX",
    "keyPrefix": "DURABLE_KEY_PREFIX",
    "controlPrefix": "DURABLE_CONTROL_PREFIX",
}
_TLS_OPTIONS = {"ca.crt": "ca", "tls.crt": "cert", "tls.key": "key"}

_NESTJS = """\
import { BullMQTransport } from '@dudousxd/nestjs-durable-transport-bullmq';

// The prefix has the namespace in it. Set no namespace here or on the engine.
const transport = new BullMQTransport({ connection, prefix: env.DURABLE_PREFIX });
// DurableModule.forRoot({ store, transport })
"""

_ADONISJS = """\
// config/redis.ts, under connections:
//   durable: { ...connection, keyPrefix: env.DURABLE_KEY_PREFIX },
// config/queue.ts, under adapters:
//   durable: drivers.redis({ connectionName: 'durable' }),
// config/durable.ts. The prefix has the namespace in it, so set no namespace.
//   transport: 'queue',
//   transports: { queue: transports.queue({ connection: 'durable', prefix: env.DURABLE_PREFIX }) },
//   controlPlane: controlPlanes.redis({
//     connection: 'durable', prefix: env.DURABLE_CONTROL_PREFIX }),
"""


def connect(
    engine_namespace: kubectl.EngineNamespace,
    broker: kubectl.BrokerName = None,
    namespace: kubectl.Namespace = None,
    output: kubectl.Output = Form.text,
    context: kubectl.Context = None,
    kubeconfig: kubectl.Kubeconfig = None,
) -> None:
    """Print an engine's configuration, for NestJS or AdonisJS. No password is shown."""
    cluster = Kubectl(context, kubeconfig, namespace)
    body = cluster.broker_of(engine_namespace, broker)
    spec, grant = body["spec"], grant_in(body, engine_namespace)
    self_served = {"namespace": engine_namespace, "name": SELF_SERVICE_SECRET}
    secret = grant.get("engineSecret") if grant else "selfService" in spec and self_served
    if not secret:
        raise Refusal(
            f"broker {body['metadata']['name']} makes no engine Secret for namespace "
            f"{engine_namespace}. List it under spec.namespaces, with an engineSecret."
        )
    keys = replace(cluster, namespace=secret["namespace"]).get("secret", secret["name"])["data"]
    redis = spec["redis"]
    tls = redis.get("url", "").startswith("rediss") or redis.get("sentinel", {}).get("tls", False)
    engine = _NESTJS if spec["transport"] == "bullmq" else _ADONISJS
    guarded = body.get("status", {}).get("sentinelsNeedLogin", False)
    code = f"{connection_code(keys, tls, guarded)}\n{engine}"
    variables = [
        {"name": variable, "valueFrom": {"secretKeyRef": {"name": secret["name"], "key": key}}}
        for key, variable in _VARIABLES.items()
        if key in keys
    ]
    if output is Form.json:
        print(json.dumps({"secret": secret, "env": variables, "code": code}, indent=2))
        return
    print(f"# For the engine's container, in the Kubernetes namespace {secret['namespace']}:\nenv:")
    for each in variables:
        print(f"  - name: {each['name']}\n    valueFrom: {json.dumps(each['valueFrom'])}")
    print(f"\n// For the engine:\n{code}", end="")


def connection_code(keys: Collection[str], tls: bool, guarded_sentinels: bool) -> str:
    """ioredis's options, as both engines take them."""
    options = ["host: env.DURABLE_REDIS_HOST", "port: Number(env.DURABLE_REDIS_PORT)"]
    login = "env.DURABLE_REDIS_USERNAME", "env.DURABLE_REDIS_PASSWORD"
    pem = [f"{name}: env.{_VARIABLES[key]}" for key, name in _TLS_OPTIONS.items() if key in keys]
    trust = f"{{ {', '.join(pem)} }}" if pem else "{}" if tls else None
    if "sentinels" in keys:
        options = [
            "sentinels: env.DURABLE_REDIS_SENTINELS.split(',').map((address) => {\n"
            "    const { hostname, port } = new URL(`redis://${address}`);\n"
            "    return { host: hostname, port: Number(port) };\n  })",
            "name: env.DURABLE_REDIS_MASTER_NAME",
            *(["enableTLSForSentinelMode: true", f"sentinelTLS: {trust}"] if trust else []),
        ]
    if guarded_sentinels:
        options += [f"sentinelUsername: {login[0]}", f"sentinelPassword: {login[1]}"]
    options += [
        f"username: {login[0]}",
        f"password: {login[1]}",
        "db: Number(env.DURABLE_REDIS_DB)",
    ]
    options += [f"tls: {trust}"] if trust else []
    options += ["maxRetriesPerRequest: null"]  # or an outage of ten seconds fails runs
    lines = "".join(f"  {option},\n" for option in options)
    return f"const env = process.env;\nconst connection = {{\n{lines}}};\n"
