"""Asks a pool about its runs and its failures, with rights only in the pool's namespace.

A running worker answers on a socket in its own container. A pool that has none is asked through a
client pod, which takes a few seconds to start. Either way needs `kubectl exec`, and whoever may do
that can read the pool's Secret.
"""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from durable_operator.api.base import MANAGED_LABEL, POOL_LABEL
from durable_operator.model.problems import find_condition
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import POOLS, Json, Kubectl
from durable_pools.wire.failures import release_of
from durable_pools.wire.runs import SOCKET_NAME, Answer, Question, StepState, Topic

AT_ONCE = 16  # calls of kubectl
_CONTAINER = "worker"
_POD_SECONDS = 60  # for a client pod to start
_MAX_RELEASES = 3
_TOO_OLD = "its image's durable-pools is older than 0.2.0. Build it with a newer one."

# This runs in the worker's container, so it imports little. The answer is empty if nothing listens.
# Like the program in pool_client.py, it ends only once its answer has been read.
_ANSWER = "durable-pools answer:"
_RELAY = f"""\
import os, socket, sys
question, answer = sys.stdin.buffer.readline(), b""
with socket.socket(socket.AF_UNIX) as worker:
    worker.settimeout(45)
    if not worker.connect_ex(os.path.join(os.getenv("TMPDIR") or "/tmp", "{SOCKET_NAME}")):
        worker.sendall(question)
        answer = worker.makefile("rb").readline()
print("{_ANSWER}", answer.decode().strip(), flush=True)
sys.stdin.readline()
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolWithPods:
    cluster: Kubectl  # for the pool's own namespace
    body: Json
    pods: Sequence[Json]  # those whose worker container is running, the best to ask first

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])


def pools_with_pods(
    cluster: Kubectl, names: Sequence[str] = (), everywhere: bool = False
) -> list[PoolWithPods]:
    """With no names, all of the pools."""
    scope = ["--all-namespaces"] if everywhere else []
    selector = ",".join(f"{label}={value}" for label, value in MANAGED_LABEL.items())
    with ThreadPoolExecutor(1) as thread:
        listing = thread.submit(cluster.items, "pods", *scope, "-l", selector)
        pools = [x for x in cluster.items(POOLS, *scope) if not names or _name(x) in names]
        pods = sorted(filter(_is_running, listing.result()), key=_unfitness)
    if missing := set(names) - set(map(_name, pools)):
        raise Refusal(
            f"there is no pool {min(missing)} here. To list them: kubectl durable status -A"
        )
    found = []
    for pool in pools:
        home = pool["metadata"]["namespace"]
        own = [
            pod
            for pod in pods
            if pod["metadata"]["namespace"] == home
            and pod["metadata"]["labels"].get(POOL_LABEL) == _name(pool)
        ]
        there = Kubectl(context=cluster.context, kubeconfig=cluster.kubeconfig, namespace=home)
        found.append(PoolWithPods(cluster=there, body=pool, pods=own))
    return found


def ask_pool(pool: PoolWithPods, question: Question) -> Answer:
    """Raises Refusal. Releases may differ in their steps, so one pod of each is asked."""
    by_release: dict[str, list[Json]] = {}
    for pod in pool.pods:
        by_release.setdefault(release_of(_name(pod)), []).append(pod)
    with ThreadPoolExecutor(AT_ONCE) as threads:
        releases = list(by_release.values())[:_MAX_RELEASES]
        replies = list(threads.map(lambda pods: _ask_any(pool, pods, question), releases))
        if answers := [each for each in replies if isinstance(each, Answer)]:
            answer = _merged(answers)
        elif refusal := next((each for each in replies if isinstance(each, Refusal)), None):
            raise refusal
        else:
            answer = _ask_client_pod(pool, question)

        held = Question(topic=Topic.HELD, run_id=question.run_id)
        names = {x.pod for x in answer.steps if x.state is StepState.RUNNING and not x.started_at}
        holders = [pod for pod in pool.pods if _name(pod) in names]
        for reply in threads.map(lambda pod: _ask_any(pool, [pod], held), holders):
            if isinstance(reply, Answer):
                answer.add_held(reply.steps)
    images = {_name(pod): _worker(pod["spec"]["containers"]).get("image") for pod in pool.pods}
    for step in answer.steps:
        step.image = step.image or images.get(step.pod or "")
    return answer


def _ask_any(
    pool: PoolWithPods, pods: Sequence[Json], question: Question
) -> Answer | Refusal | None:
    """None if the pods are starting or stopping. It tries two, since one may just have gone."""
    refusal = None
    for pod in pods[:2]:
        command = "exec", "--stdin", _name(pod), "-c", _CONTAINER, "--", "python3", "-ISc", _RELAY
        is_steady = not any(_unfitness(pod))
        try:
            text = pool.cluster.ask(*command, question=question.to_wire(), answer_starts=_ANSWER)
            if text.strip():
                return _parsed(text)
            if is_steady:
                refusal = Refusal(
                    f"pod {_name(pod)} has no socket to ask. Either its temporary folder cannot be "
                    f"written, or {_TOO_OLD}"
                )
        except Refusal as error:
            is_gone = "forbidden" not in str(error).lower()
            refusal = refusal if is_gone else error
    return refusal


def _ask_client_pod(pool: PoolWithPods, question: Question) -> Answer:
    from durable_operator.plugin.pool_client import run_as_pool  # slow to import

    print(f"No worker of pool {pool.name} can be asked. Starting a client pod.", file=sys.stderr)
    done = run_as_pool(pool.cluster, pool.body, ["ask", question.to_wire()], _POD_SECONDS)
    if done.exit_code:
        cause = done.stderr.strip().removeprefix("durable-pools: ")
        raise Refusal(_TOO_OLD if "No such command" in cause else cause)
    return _parsed(done.stdout)


def _parsed(text: str) -> Answer:
    try:
        return Answer.from_wire(text)
    except ValueError as error:
        raise Refusal(f"its answer was cut short, or is not understood: {error}") from None


def _merged(answers: Sequence[Answer]) -> Answer:
    merged = Answer()
    for answer in answers:
        queues = {each.queue for each in merged.steps}
        records = {each.id for each in merged.failures}
        merged.steps += [each for each in answer.steps if each.queue not in queues]
        merged.failures += [each for each in answer.failures if each.id not in records]
        merged.gaps += [each for each in answer.gaps if each not in merged.gaps]
    merged.failures.sort(key=lambda each: (each.failed_at, each.id), reverse=True)
    return merged


def _name(body: Json) -> str:
    return str(body["metadata"]["name"])


def _worker(containers: Sequence[Json]) -> Json:
    return next((each for each in containers if each["name"] == _CONTAINER), {})


def _is_running(pod: Json) -> bool:
    return "running" in _worker(pod["status"].get("containerStatuses", ())).get("state", {})


def _unfitness(pod: Json) -> tuple[bool, bool]:
    is_ready = find_condition(pod["status"], "Ready").get("status") == "True"
    return not is_ready, "deletionTimestamp" in pod["metadata"]
