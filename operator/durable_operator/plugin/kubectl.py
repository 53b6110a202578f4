"""Reaches the cluster through kubectl, and so with the user's own context, login and rights."""

import json
import subprocess
import sys
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any

import typer

from durable_operator.api.base import GROUP
from durable_operator.plugin.errors import Refusal

Json = dict[str, Any]
POOLS, BROKERS = f"durableworkerpools.{GROUP}", f"durablebrokers.{GROUP}"


class Form(StrEnum):
    text = "text"
    json = "json"


Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="The pool's namespace.")]
Context = Annotated[str | None, typer.Option("--context", help="The kubeconfig context to use.")]
Kubeconfig = Annotated[str | None, typer.Option("--kubeconfig", help="The kubeconfig to use.")]
Output = Annotated[Form, typer.Option("--output", "-o", help="The output format.")]
BrokerName = Annotated[
    str | None, typer.Option("--broker", help="Needed if several could be meant.")
]
PoolName = Annotated[str, typer.Argument(metavar="POOL")]
EngineNamespace = Annotated[
    str, typer.Argument(metavar="NAMESPACE", help="The engine's namespace.")
]


@dataclass(frozen=True)
class Kubectl:
    context: str | None = None
    kubeconfig: str | None = None
    namespace: str | None = None

    def run(self, *arguments: str) -> str:
        flags = {
            "context": self.context,
            "kubeconfig": self.kubeconfig,
            "namespace": self.namespace,
        }
        return _run("kubectl", *(f"--{k}={v}" for k, v in flags.items() if v), *arguments)

    def get(self, resource: str, name: str, *flags: str) -> Json:
        return dict(json.loads(self.run("get", "-o", "json", *flags, "--", resource, name)))

    def items(self, resource: str, *flags: str) -> list[Json]:
        return list(json.loads(self.run("get", "-o", "json", resource, *flags))["items"])

    def broker_of(self, namespace: str, name: str | None) -> Json:
        """The broker that lists this engine namespace, or else the only one that could have it."""
        if name:
            return self.get(BROKERS, name)
        brokers = self.items(BROKERS)
        chosen = [each for each in brokers if grant_in(each, namespace)]
        chosen = chosen or [each for each in brokers if "selfService" in each["spec"]] or brokers
        if len(chosen) != 1:
            names = ", ".join(each["metadata"]["name"] for each in chosen) or "there are none"
            raise Refusal(f"say which broker has namespace {namespace}, with --broker: {names}.")
        return chosen[0]

    def lease(self) -> Json | None:
        leases = self.items("leases", "-A", "--field-selector=metadata.name=durable-operator")
        return max(leases, key=lambda each: each["spec"].get("renewTime", ""), default=None)

    def errand(self, request: Json) -> Json:
        """In an operator's pod, which can reach Redis, or here if the operator runs outside."""
        selector = "--selector=app.kubernetes.io/name=durable-operator"
        pods = self.items("pods", "-A", selector, "--field-selector=status.phase=Running")
        staying = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        if staying:
            home, name = (staying[0]["metadata"][part] for part in ("namespace", "name"))
            command = ("durable-operator", f"--namespace={home}", "errand", json.dumps(request))
            text = self.run("exec", f"--namespace={home}", name, "-c", "operator", "--", *command)
        elif lease := self.lease():
            request = request | {"context": self.context, "kubeconfig": self.kubeconfig}
            flag = f"--namespace={lease['metadata']['namespace']}"
            text = _run(
                sys.executable, "-m", "durable_operator", flag, "errand", json.dumps(request)
            )
        else:
            raise Refusal("no operator has run in this cluster. Install the chart.")
        answer: Json = json.loads(text)
        if "error" in answer:
            raise Refusal(answer["error"])
        return answer


def grant_in(broker: Json, namespace: str) -> Json | None:
    return next((g for g in broker["spec"].get("namespaces", ()) if g["name"] == namespace), None)


def _run(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    except FileNotFoundError:
        raise Refusal(f"{command[0]} is not on the PATH.") from None
    if done.returncode:
        raise Refusal(done.stderr.strip().rpartition("\n")[2].removeprefix("error: "))
    return done.stdout
