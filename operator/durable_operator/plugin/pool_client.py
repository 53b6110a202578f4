"""Runs a `durable-pools` command on a pool's store, with rights only in the pool's namespace.

The store is seldom within reach of the user's machine, and the operator's pod is not a tenant's to
enter. So the command runs in a short-lived pod (`client_pod.py`) with the pool's own image and
login. That wakes no worker, and works on any store. Kubernetes' role `edit` has all that it needs.
"""

import json
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass

from durable_operator.api.base import MANAGED_LABEL, POOL_LABEL
from durable_operator.model.diagnosis import problem_of_pod
from durable_operator.model.problems import find_condition
from durable_operator.plugin.client_pod import CLIENT_LABEL, CONTAINER, client_pod
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import POOLS, Json, Kubectl
from durable_operator.reasons import Reason

_OPERATOR_SECONDS = 60  # in which the operator should act on a new spec
_SPARE_SECONDS = 3600  # that a pod lasts beyond the caller's patience, for a command in progress

# This is what runs in the pod, and it works with an image of any release. The arguments come on
# stdin, since those of `kubectl exec` are limited in size and are written to the audit log. The
# answer is one line of JSON, and the program ends only once that has been read, because
# `kubectl exec` can silently lose the end of the output of a program that has ended.
_PROGRAM = """\
import contextlib, io, json, sys
from durable_pools.cli import main
sys.argv = ["durable-pools", *json.loads(sys.stdin.readline())]
out, err, code = io.StringIO(), io.StringIO(), 0
with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
    try:
        main()
    except SystemExit as end:
        code = end.code or 0
answer = {"exit_code": code, "stdout": out.getvalue(), "stderr": err.getvalue()}
print("\\ndurable-pools answer:", json.dumps(answer), flush=True)
sys.stdin.readline()
"""
_ANSWER = "durable-pools answer:"


@dataclass(frozen=True, slots=True, kw_only=True)
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str


def current_pool(cluster: Kubectl, name: str) -> Json:
    """The pool, once its status is of its latest spec, as it is not just after `kubectl apply`."""
    for pool in cluster.follow(POOLS, name, _OPERATOR_SECONDS):
        if pool.get("status", {}).get("observedGeneration") == pool["metadata"]["generation"]:
            return pool
    raise Refusal(f"the operator has not acted on pool {name}. See: kubectl durable doctor {name}")


def run_as_pool(
    cluster: Kubectl, pool: Json, arguments: Sequence[str], patience: float
) -> CommandResult:
    """`arguments` are those of `durable-pools`. `patience` is the seconds allowed for a pod."""
    with _pod(cluster, pool, patience) as pod:
        # -P: a file of the app's must not take the place of a module that the program imports.
        command = "exec", "--stdin", pod, "-c", CONTAINER, "--", "python3", "-P", "-c", _PROGRAM
        answer = cluster.ask(*command, question=json.dumps(arguments), answer_starts=_ANSWER)
    try:
        return CommandResult(**json.loads(answer))
    except ValueError:
        raise Refusal(f"the connection to pod {pod} ended in the middle of its answer.") from None


def _pod(cluster: Kubectl, pool: Json, patience: float) -> AbstractContextManager[str]:
    """A new client pod or, if none may be made, as under a full quota, one of the workers."""
    template = _deployment(cluster, pool)["spec"]["template"]
    manifest = client_pod(pool, template, round(2 * patience) + _SPARE_SECONDS)
    with suppress(Refusal):  # those that a plugin which was killed has left, and that have ended
        ended = "status.phase!=Running,status.phase!=Pending"
        cluster.run("delete", "pods", "--wait=false", "-l", CLIENT_LABEL, "--field-selector", ended)
    try:
        return _while_running(cluster, cluster.create(manifest)["metadata"]["name"], patience)
    except Refusal as refusal:
        if worker := _a_worker(cluster, pool):
            print(f"warning: using the worker {worker}, since: {refusal}", file=sys.stderr)
            return nullcontext(worker)
        raise Refusal(f"a pod is needed to reach the pool's queues, but: {refusal}") from None


@contextmanager
def _while_running(cluster: Kubectl, name: str, patience: float) -> Iterator[str]:
    """Waits for a client pod to start, and deletes it afterwards, even on SIGTERM."""
    is_main = threading.current_thread() is threading.main_thread()  # only it can handle signals
    before = is_main and signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        _wait_until_running(cluster, name, patience)
        yield name
    finally:
        if is_main:
            signal.signal(signal.SIGTERM, before)
        try:
            cluster.run("delete", "pod", name, "--wait=false", "--ignore-not-found")
        except Refusal as refusal:  # which must not cost the user the command's result
            print(
                f"warning: pod {name} is left, and will end by itself: {refusal}", file=sys.stderr
            )


def _deployment(cluster: Kubectl, pool: Json) -> Json:
    """A new pool's status can be written a moment before its Deployment."""
    name = pool["metadata"]["name"]
    for latest in cluster.follow(POOLS, name, _OPERATOR_SECONDS):
        found = cluster.find("deployments", name)
        owners = found["metadata"].get("ownerReferences", ()) if found else ()
        if found and any(each["uid"] == pool["metadata"]["uid"] for each in owners):
            return found
        ready = find_condition(latest.get("status", {}), "Ready")
        if ready.get("status") == "False":
            raise Refusal(f"pool {name} cannot run yet. {ready['reason']}: {ready['message']}")
    raise Refusal(f"pool {name} has no Deployment. See: kubectl durable doctor {name}")


def _a_worker(cluster: Kubectl, pool: Json) -> str | None:
    labels = MANAGED_LABEL | {POOL_LABEL: pool["metadata"]["name"]}
    for pod in cluster.items("pods", "-l", ",".join(f"{k}={v}" for k, v in labels.items())):
        is_ready = find_condition(pod["status"], "Ready").get("status") == "True"
        if is_ready and "deletionTimestamp" not in pod["metadata"]:
            return str(pod["metadata"]["name"])
    return None


def _wait_until_running(cluster: Kubectl, name: str, seconds: float) -> None:
    problem = None
    for pod in cluster.follow("pods", name, seconds, pause=0.2):
        status = pod["status"]
        containers = status.get("containerStatuses", ())
        if containers and all(each.get("ready") for each in containers):  # a mesh's proxy too
            return
        before, problem = problem, problem_of_pod(name, status)
        if problem and problem.reason != Reason.UNSCHEDULABLE:
            raise Refusal(f"no pod of this pool can start. {problem.message}")
        if status.get("phase") in ("Failed", "Succeeded"):
            raise Refusal(f"pod {name} has ended before it was used. {status.get('message', '')}")
        if problem and not before:  # a node autoscaler may be adding a node
            print(f"Waiting for a node. {problem.message}", file=sys.stderr, flush=True)
    raise Refusal(f"pod {name} had not started after {seconds:g}s, so nothing was done.")
