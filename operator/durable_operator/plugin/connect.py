"""`kubectl durable connect`."""

import json
from dataclasses import replace
from typing import Annotated

import typer

from durable_operator.brokers.grants import SELF_SERVICE_SECRET
from durable_operator.plugin import kubectl
from durable_operator.plugin.engine_code import VARIABLES, Engine, engine_files
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import Form, Kubectl, grant_in


def connect(
    engine_namespace: kubectl.EngineNamespace,
    broker: kubectl.BrokerName = None,
    engine: Annotated[
        Engine | None, typer.Option(help="Default: nestjs on BullMQ, and otherwise adonisjs.")
    ] = None,
    namespace: kubectl.Namespace = None,
    output: kubectl.Output = Form.text,
    context: kubectl.Context = None,
    kubeconfig: kubectl.Kubeconfig = None,
) -> None:
    """Print an engine's configuration, for NestJS or AdonisJS. No password is shown."""
    cluster = Kubectl(context=context, kubeconfig=kubeconfig, namespace=namespace)
    body = cluster.broker_of(engine_namespace, broker)
    spec = body["spec"]
    grant = grant_in(body, engine_namespace)
    if "postgres" in spec:
        raise Refusal(
            f"broker {body['metadata']['name']} is the app's own PostgreSQL, so the engine needs "
            "no login from it. Give the app the queue transport, on its database adapter."
        )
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
    sentinels_need_login = body.get("status", {}).get("sentinelsNeedLogin", False)
    files = engine_files(engine, spec["transport"], keys, tls, sentinels_need_login)
    code = "\n".join(f"// {path}\n{text}" for path, text in files.items())
    variables = [
        {"name": variable, "valueFrom": {"secretKeyRef": {"name": secret["name"], "key": key}}}
        for key, variable in VARIABLES.items()
        if key in keys
    ]
    if output is Form.json:
        print(
            json.dumps({"secret": secret, "env": variables, "code": code, "files": files}, indent=2)
        )
        return
    print(f"# For the engine's container, in the Kubernetes namespace {secret['namespace']}:\nenv:")
    for each in variables:
        print(f"  - name: {each['name']}\n    valueFrom: {json.dumps(each['valueFrom'])}")
    print(f"\n{code}", end="")
