"""`kubectl durable purge`."""

from typing import Annotated

import typer

from durable_operator.plugin import kubectl
from durable_operator.plugin.kubectl import Kubectl

_UNLISTED = "The namespace's own value, if the broker no longer lists the namespace."
_DATABASE = f"{_UNLISTED} Or that of an earlier self-service namespace with the same name."


def purge(
    engine_namespace: kubectl.EngineNamespace,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    broker: kubectl.BrokerName = None,
    database: Annotated[int | None, typer.Option(min=0, help=_DATABASE)] = None,
    key_prefix: Annotated[str | None, typer.Option(help=_UNLISTED)] = None,
    namespace: kubectl.Namespace = None,
    context: kubectl.Context = None,
    kubeconfig: kubectl.Kubeconfig = None,
) -> None:
    """Remove a finished namespace's keys from Redis, queued jobs included."""
    cluster = Kubectl(context=context, kubeconfig=kubeconfig, namespace=namespace)
    body = cluster.broker_of(engine_namespace, broker)
    name = body["metadata"]["name"]
    request = {
        "namespace": engine_namespace,
        "grant": {"database": database, "keyPrefix": key_prefix},
    }
    found = cluster.admin(body, request | {"action": "list"})
    databases = " and ".join(map(str, found["databases"]))
    where = f"Namespace {engine_namespace}, in database {databases} of {name},"
    if not found["counts"]:
        cluster.admin(body, request | {"action": "unregister"})
        print(f"{where} has no keys.")
        return
    print(f"{where} has:")
    for pattern, count in found["counts"].items():
        print(f"{count:10,}  {pattern}")
    print("Such as:", *(f"  {ascii(key)[1:-1]}" for key in found["samples"]), sep="\n")
    if not yes:
        typer.confirm(f"Remove these {sum(found['counts'].values()):,} keys for good?", abort=True)
    removed = cluster.admin(body, request | {"action": "delete"})
    print(f"Removed {sum(removed['counts'].values()):,} keys.")
