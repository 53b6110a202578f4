"""Reaches the cluster through kubectl, and so with the user's own context, login and rights."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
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


Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="The pool's Kubernetes namespace.")
]
Context = Annotated[str | None, typer.Option("--context", help="The kubeconfig context to use.")]
Kubeconfig = Annotated[str | None, typer.Option("--kubeconfig", help="The kubeconfig to use.")]
Output = Annotated[Form, typer.Option("--output", "-o", help="The output format.")]
BrokerName = Annotated[
    str | None, typer.Option("--broker", help="Needed if several brokers could have the namespace.")
]
PoolName = Annotated[str, typer.Argument(metavar="POOL")]
EngineNamespace = Annotated[
    str, typer.Argument(metavar="NAMESPACE", help="The engine's namespace.")
]


@dataclass(frozen=True, kw_only=True)
class Kubectl:
    context: str | None = None
    kubeconfig: str | None = None
    namespace: str | None = None

    def run(self, *arguments: str) -> str:
        return _run(*self._command(*arguments))

    def _command(self, *arguments: str) -> tuple[str, ...]:
        flags = {
            "context": self.context,
            "kubeconfig": self.kubeconfig,
            "namespace": self.namespace,
        }
        return "kubectl", *(f"--{k}={v}" for k, v in flags.items() if v), *arguments

    def ask(self, *arguments: str, question: str, answer_starts: str) -> str:
        """Writes one line to kubectl, and returns the rest of the first line that starts so.

        Once that has been read, an empty line tells the other side so.
        """
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            pipes: Json = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            process: Any = subprocess.Popen(self._command(*arguments), errors="replace", **pipes)
            with suppress(BrokenPipeError), process:  # kubectl has ended, and has said why
                try:
                    print(question, file=process.stdin, flush=True)
                    for line in process.stdout:
                        if line.startswith(answer_starts):
                            print(file=process.stdin, flush=True)
                            return str(line).removeprefix(answer_starts)
                except (KeyboardInterrupt, SystemExit):
                    process.kill()
                    raise
            errors.seek(0)
            said = " ".join(errors.read().strip().splitlines()[-2:]).removeprefix("error: ")
        raise Refusal(said or f"kubectl {arguments[0]} ended with no answer.")

    def create(self, manifest: Json) -> Json:
        command = self._command("create", "-o", "json", "-f", "-")
        return dict(json.loads(_run(*command, stdin=json.dumps(manifest))))

    def find(self, resource: str, name: str) -> Json | None:
        text = self.run("get", "-o", "json", "--ignore-not-found", "--", resource, name)
        return dict(json.loads(text)) if text.strip() else None

    def get(self, resource: str, name: str, *flags: str) -> Json:
        return dict(json.loads(self.run("get", "-o", "json", *flags, "--", resource, name)))

    def items(self, resource: str, *flags: str) -> list[Json]:
        return list(json.loads(self.run("get", "-o", "json", resource, *flags))["items"])

    def follow(self, resource: str, name: str, seconds: float, pause: float = 1) -> Iterator[Json]:
        """The object, again and again for that long."""
        deadline = time.monotonic() + seconds
        yield self.get(resource, name)
        while time.monotonic() < deadline:
            time.sleep(pause)
            yield self.get(resource, name)

    def annotate(self, pool: str, annotation: str, value: str | None) -> None:
        change = f"{annotation}-" if value is None else f"{annotation}={value}"
        self.run("annotate", "--overwrite", "--", POOLS, pool, change)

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

    def lease(self, home: str) -> Json:
        """The spec of the operator's Lease, which is empty if there is none."""
        flags = f"--namespace={home}", "--ignore-not-found"
        text = self.run("get", "-o", "json", *flags, "leases", "durable-operator")
        return dict(json.loads(text or "{}").get("spec", {}))

    def admin(self, broker: Json, request: Json) -> Json:
        """Runs an admin command in an operator's pod, or here if the operator runs outside."""
        home = f"--namespace={home_of(broker)}"
        request = request | {"broker": broker["metadata"]["name"]}
        selector = "--selector=app.kubernetes.io/name=durable-operator"
        pods = self.items("pods", home, selector, "--field-selector=status.phase=Running")
        names = [p["metadata"]["name"] for p in pods if "deletionTimestamp" not in p["metadata"]]
        if names:
            holder = self.lease(home_of(broker)).get("holderIdentity", "")
            leader = holder.rpartition("_")[0]
            pod = leader if leader in names else names[0]
            command = ("durable-operator", home, "admin", json.dumps(request))
            text = self.run("exec", home, pod, "-c", "operator", "--", *command)
        else:
            request |= {"context": self.context, "kubeconfig": self.kubeconfig}
            text = _run(
                sys.executable, "-m", "durable_operator", home, "admin", json.dumps(request)
            )
        answer: Json = json.loads(text)
        if "error" in answer:
            raise Refusal(answer["error"])
        return answer


def home_of(broker: Json) -> str:
    """The operator's namespace.

    It is not found by a label or by the Lease's name, since any tenant could make a pod or a Lease
    that matches. Only the operator writes a broker's status.
    """
    if home := broker.get("status", {}).get("operatorNamespace"):
        return str(home)
    raise Refusal(
        f"the status of broker {broker['metadata']['name']} does not say where the operator is. "
        "Check that one is running, and that it and the CRDs are as new as this plugin."
    )


def grant_in(broker: Json, namespace: str) -> Json | None:
    return next((g for g in broker["spec"].get("namespaces", ()) if g["name"] == namespace), None)


def _run(*command: str, stdin: str = "") -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, input=stdin)
    except FileNotFoundError:
        raise Refusal(f"{command[0]} is not on the PATH.") from None
    if done.returncode:
        raise Refusal(done.stderr.strip().rpartition("\n")[2].removeprefix("error: "))
    return done.stdout
